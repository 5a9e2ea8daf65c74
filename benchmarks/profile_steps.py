"""Where a planned GPU step spends its time.

    python -m benchmarks.profile_steps resnet18 train 128 bf16

Each step is timed alone, so the parts add up to more than the whole, in which they overlap.
"""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import caffe
from benchmarks.timing import time_in_turn
from benchmarks.workloads import Ours, Workload
from pycaffe_lite.backends import runtime
from pycaffe_lite.backends.cuda import launch, replay
from pycaffe_lite.core.precision import PRECISIONS

#: What an H100 reaches in a large copy, in bytes a millisecond.
BANDWIDTH = 3.0e9


class StepTime(NamedTuple):
    name: str
    ms: float
    #: `cuDNN` or `ours` for a convolution's products, and empty for any other step.
    product: str
    #: The time that moving its tensors once would take.
    floor_ms: float


def program_of(ours: Ours) -> Any:
    return ours.net._engine.stages[-1]._passes[-1].planned.runner._program


def _maker_of_product(function: Any) -> str:
    if isinstance(function, launch.Launch):
        return "ours" if function.kernel.name in ("convolve", "filter_gradient") else ""
    return "cuDNN" if hasattr(function, "workspace_bytes") else ""


def step_times(ours: Ours) -> list[StepTime]:
    program = program_of(ours)
    with runtime.current_backend().active():
        return [
            StepTime(
                step.name,
                replay.milliseconds(call),
                _maker_of_product(step.function),
                step.nbytes / BANDWIDTH,
            )
            for phase in program.steps
            if phase != "prepare" or ours.solver
            for step, call in zip(program.steps[phase], program.calls[phase])
        ]


def report(ours: Ours, longest: int) -> str:
    (whole,) = time_in_turn([ours.run])
    times = step_times(ours)
    kinds: dict[str, float] = defaultdict(float)
    for step in times:
        kinds[step.name.rpartition(": ")[2] + f" ({step.product})" * bool(step.product)] += step.ms

    def listed(pairs: Iterable[tuple[str, float]]) -> list[str]:
        return [f"{name} {ms:.3f}" for name, ms in sorted(pairs, key=lambda pair: -pair[1])]

    return (
        f"{whole} ms a step; {len(times)} steps, {sum(kinds.values()):.3f} ms one by one\n"
        f"  by kind: {', '.join(listed(kinds.items()))}\n"
        f"  longest: {', '.join(listed(step[:2] for step in times)[:longest])}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("work", choices=["train", "infer"])
    parser.add_argument("batch", type=int)
    parser.add_argument("precision", choices=tuple(PRECISIONS))
    parser.add_argument("--longest", type=int, default=12, help="how many single steps to list")
    arguments = parser.parse_args()
    caffe.set_mode_gpu()
    caffe.set_precision(arguments.precision)
    workload = Workload(arguments.model, arguments.work == "train", arguments.batch)
    print(report(Ours(workload), arguments.longest))


if __name__ == "__main__":
    main()
