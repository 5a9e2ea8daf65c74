"""The GPU tables: python -m benchmarks.gpu [--zoo FOLDER] [--only TEXT]"""

from __future__ import annotations

import argparse
import importlib.metadata
import multiprocessing.connection
import os
import re
import sys
import traceback
from pathlib import Path
from typing import Any

from benchmarks import gpu_feeding, gpu_long_run, gpu_pipeline
from benchmarks.gpu_duel import MEETINGS, TOLERANCE, Duel, Outcome, fight
from benchmarks.timing import Timing, table
from benchmarks.workloads import Workload
from pycaffe_lite.backends import runtime

ZOO_MODELS = (
    "mobilenet/mobilenet_v2_deploy.prototxt",
    "resnet50/ResNet-50-deploy.prototxt",
    "inception-v3/deploy_inception-v3.prototxt",
)
PEERS = {"compiled": "`torch.compile` in a CUDA graph", "graph": "PyTorch in a CUDA graph"}


def groups_of_duels(zoo: Path | None) -> list[list[Duel]]:
    """Each group fits the card's memory at once."""
    main = [
        (Workload(model, training, batch), "compiled")
        for model in ("resnet18", "googlenet")
        for training, batch in ((True, 128), (False, 128), (False, 1))
    ]
    small = [(Workload(model, True, 64), "graph") for model in ("lstm", "lenet")]
    others = [
        Workload(str(zoo / model), training, 32)
        for model in (ZOO_MODELS if zoo else ())
        for training in (True, False)
    ]
    return [
        [Duel(workload, precision, peer) for workload, peer in main for precision in TOLERANCE],
        [Duel(workload, precision, peer) for workload, peer in small for precision in TOLERANCE]
        + [
            Duel(workload, precision, "eager")
            for workload in others
            for precision in ("fp32", "bf16")
        ],
    ]


def _work(duel: Duel, turn: Any, barrier: Any, results: Any) -> None:
    """A duel that fails still meets the others at every barrier, so that they can finish."""
    meetings = iter(range(MEETINGS))
    outcome = None
    try:
        outcome = fight(duel, turn, lambda: (next(meetings), barrier.wait()))
        print(outcome, file=sys.stderr, flush=True)
    except Exception:
        print(f"{duel}: {traceback.format_exc()}", file=sys.stderr, flush=True)
    for _ in meetings:
        barrier.wait()
    results.put(outcome)


def run_duels(duels: list[Duel]) -> list[Outcome]:
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "3")
    context = multiprocessing.get_context("spawn")
    shared = context.Lock(), context.Barrier(len(duels)), context.Queue()
    processes = [context.Process(target=_work, args=(duel, *shared)) for duel in duels]
    for process in processes:
        process.start()
    while alive := [process for process in processes if process.is_alive()]:
        multiprocessing.connection.wait([process.sentinel for process in alive])
        if crashed := [duel for duel, process in zip(duels, processes) if process.exitcode]:
            for process in alive:
                process.kill()
            sys.exit(f"these crashed: {crashed}")
    outcomes = [outcome for _ in duels if (outcome := shared[2].get())]
    return sorted(outcomes, key=lambda outcome: duels.index(outcome.duel))


def _versus(pair: list[Timing]) -> list[object]:
    return [*pair, f"**{pair[1].ms / pair[0].ms:.2f}x**"]


def tables(outcomes: list[Outcome]) -> str:
    def section(title: str, header: list[str], key: str, cells: Any) -> list[str]:
        rows = [[o.duel.workload, o.duel.precision, *cells(o)] for o in outcomes if key in o.times]
        return [f"### {title}", table(["Work", "Precision", *header], rows)] if rows else []

    times = ["Ours, ms", "Peer, ms", "Speed-up"]
    parts = []
    for key, name in PEERS.items():
        parts += section(f"Against {name}", times, key, lambda o, k=key: _versus(o.times[k]))
    parts += section(
        "With a fresh host batch on each call, against the same uploading too",
        times, "upload", lambda o: _versus(o.times["upload"]),
    )  # fmt: skip
    parts += section(
        "Against eager PyTorch",
        [*times, "Ours, MiB", "Peer, MiB", "Results differ by"],
        "eager",
        lambda o: [*_versus(o.times["eager"]), *o.mebibytes, f"{o.difference:.0e}"],
    )

    def floors(outcome: Outcome) -> list[str]:
        products, others, floor = outcome.parts_ms
        share = (products + floor) / outcome.times["compiled"][0].ms
        return [f"{products:.3g}", f"{others:.3g}", f"{floor:.3g}", f"{share:.0%}"]

    header = [
        "Convolutions, ms",
        "Other steps, ms",
        "Their bandwidth floor, ms",
        "Floors' share of a step",
    ]
    return "\n\n".join(parts + section("Floors", header, "compiled", floors))


def machine() -> str:
    def version(*names: str) -> str:
        found = (d for name in names for d in importlib.metadata.distributions(name=name))
        return next(found).version

    return (
        f"{runtime.describe_device(0)['Name']}, {os.cpu_count()} CPU cores; "
        f"PyTorch {version('torch')}, CuPy {version('cupy-cuda13x', 'cupy-cuda12x')}, "
        f"cuDNN {version('nvidia-cudnn-cu13', 'nvidia-cudnn-cu12')}, "
        f"Python {sys.version.split()[0]}."
    )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--zoo", type=Path, help=f"a folder with {', '.join(ZOO_MODELS)}")
    parser.add_argument(
        "--only", default="", help='a pattern for rows, as in "resnet18 train|pipeline|long run"'
    )
    arguments = parser.parse_args(argv)
    wanted = re.compile(arguments.only).search
    groups = [
        [duel for duel in group if wanted(f"{duel.workload} {duel.precision} {duel.peer}")]
        for group in groups_of_duels(arguments.zoo)
    ]
    outcomes = [outcome for group in groups if group for outcome in run_duels(group)]
    print(machine(), tables(outcomes), sep="\n\n", flush=True)
    reports = {"feeding": gpu_feeding, "pipeline": gpu_pipeline, "long run": gpu_long_run}
    for name, module in reports.items():
        if wanted(name):
            print("", module.report(), sep="\n", flush=True)
    agreed = {o.duel for o in outcomes if o.difference <= TOLERANCE[o.duel.precision]}
    if wrong := [duel for group in groups for duel in group if duel not in agreed]:
        sys.exit(f"these failed, or the two sides' results differ: {wrong}")


if __name__ == "__main__":
    main()
