"""The GPU tables: python -m benchmarks.gpu [--zoo FOLDER] [--only TEXT]"""

from __future__ import annotations

import argparse
import importlib.metadata
import multiprocessing
import os
import sys
import traceback
from pathlib import Path
from typing import Any

from benchmarks import gpu_long_run, gpu_pipeline
from benchmarks.gpu_duel import TOLERANCE, Duel, Outcome, fight
from benchmarks.timing import Timing, table
from benchmarks.workloads import Workload
from pycaffe_lite import runtime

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
        (Workload(str(zoo / model), training, 32), "eager")
        for model in (ZOO_MODELS if zoo else ())
        for training in (True, False)
    ]
    return [
        [Duel(workload, precision, peer) for workload, peer in group for precision in TOLERANCE]
        for group in (main + small, others)
    ]


def _work(duel: Duel, turn: Any, barrier: Any, results: Any) -> None:
    try:
        results.put(fight(duel, turn, barrier))
    except Exception:
        results.put(f"{duel}: {traceback.format_exc()}")
        barrier.abort()


def run_duels(duels: list[Duel]) -> list[Outcome]:
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "2")
    context = multiprocessing.get_context("spawn")
    shared = context.Lock(), context.Barrier(len(duels)), context.Queue()
    processes = [context.Process(target=_work, args=(duel, *shared)) for duel in duels]
    for process in processes:
        process.start()
    results = [shared[2].get() for _ in duels]
    for process in processes:
        process.join()
    if failures := [result for result in results if isinstance(result, str)]:
        sys.exit(failures[0])
    return sorted(results, key=lambda outcome: duels.index(outcome.duel))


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
        cudnn, others, floor = outcome.parts_ms
        share = (cudnn + floor) / outcome.times["compiled"][0].ms
        return [f"{cudnn:.3g}", f"{others:.3g}", f"{floor:.3g}", f"{share:.0%}"]

    header = [
        "cuDNN, ms",
        "Our kernels, ms",
        "Their bandwidth floor, ms",
        "Floors' share of a step",
    ]
    return "\n\n".join(parts + section("Floors", header, "compiled", floors))


def machine() -> str:
    import torch

    versions = ", ".join(
        f"{name} {importlib.metadata.version(name)}" for name in ("torch", "nvidia-cudnn-frontend")
    )
    import cupy

    card = runtime.describe_device(0)["Name"]
    return (
        f"{card}, {os.cpu_count()} CPU cores; {versions}, CuPy {cupy.__version__}, "
        f"cuDNN {torch.backends.cudnn.version()}, Python {sys.version.split()[0]}."
    )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--zoo", type=Path, help=f"a folder with {', '.join(ZOO_MODELS)}")
    parser.add_argument("--only", default="", help='rows that contain this, e.g. "resnet18 train"')
    arguments = parser.parse_args(argv)
    outcomes = []
    for group in groups_of_duels(arguments.zoo):
        if duels := [d for d in group if arguments.only in f"{d.workload} {d.precision} {d.peer}"]:
            outcomes += run_duels(duels)
    print(machine(), tables(outcomes), sep="\n\n", flush=True)
    for name, report in (("pipeline", gpu_pipeline.report), ("long run", gpu_long_run.report)):
        if arguments.only in name:
            print("", report(), sep="\n", flush=True)
    if wrong := [o.duel for o in outcomes if not o.difference <= TOLERANCE[o.duel.precision]]:
        sys.exit(f"the two sides' results differ in {wrong}")


if __name__ == "__main__":
    main()
