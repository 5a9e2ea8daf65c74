"""Where a planned GPU step spends its time: python -m benchmarks.profile_steps resnet18 train 128 bf16

Each step is timed alone, so the parts add up to more than the whole, in which they overlap.
"""

from __future__ import annotations

import argparse
from collections import Counter

import caffe
from benchmarks.timing import time_in_turn
from benchmarks.workloads import Ours, Workload
from pycaffe_lite import runtime
from pycaffe_lite.backends.cuda import replay


def step_times(ours: Ours) -> list[tuple[str, float, bool]]:
    """Each step's name and milliseconds, and whether cuDNN runs it."""
    program = ours.net._engine.stages[-1]._forward.runner._program
    with runtime.current_backend().active():
        return [
            (step.name, replay.milliseconds(call), hasattr(step.function, "workspace_bytes"))
            for phase in program.steps
            if phase != "prepare" or ours.solver
            for step, call in zip(program.steps[phase], program.calls[phase])
        ]


def report(ours: Ours, longest: int) -> str:
    (whole,) = time_in_turn([ours.run])
    times = step_times(ours)
    kinds: Counter[str] = Counter()
    for name, ms, in_cudnn in times:
        kinds[name.rpartition(": ")[2] + " (cuDNN)" * in_cudnn] += ms
    slowest = sorted(times, key=lambda row: -row[1])[:longest]
    return "\n".join([
        f"{whole} ms a step; {len(times)} steps, {kinds.total():.3f} ms one by one",
        "  by kind: " + ", ".join(f"{kind} {ms:.3f}" for kind, ms in kinds.most_common()),
        "  longest: " + ", ".join(f"{name} {ms:.3f}" for name, ms, _ in slowest),
    ])  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("work", choices=["train", "infer"])
    parser.add_argument("batch", type=int)
    parser.add_argument("precision", choices=runtime.PRECISIONS)
    parser.add_argument("--longest", type=int, default=12, help="how many single steps to list")
    arguments = parser.parse_args()
    caffe.set_mode_gpu()
    caffe.set_precision(arguments.precision)
    workload = Workload(arguments.model, arguments.work == "train", arguments.batch)
    print(report(Ours(workload), arguments.longest))


if __name__ == "__main__":
    main()
