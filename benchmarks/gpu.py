"""The GPU tables: python -m benchmarks.gpu [--zoo FOLDER] [--only TEXT]"""

from __future__ import annotations

import argparse
import importlib.metadata
import multiprocessing.connection
import os
import re
import statistics
import sys
import traceback
from pathlib import Path
from typing import Any

from benchmarks import gpu_feeding, gpu_jobs, gpu_long_run, gpu_pipeline
from benchmarks.gpu_duel import MEETINGS, TOLERANCE, Duel, Outcome, fight
from benchmarks.timing import Timing, table
from benchmarks.workloads import RESNET50, Workload
from pycaffe_lite.backends import runtime

#: Published deploy files, each with its rows: whether it trains, and the batch size.
ZOO_MODELS = {
    "inception-bn-tsn/tsn_bn_inception_rgb_deploy.prototxt": [(False, 32)],
    "se-resnet50/SE-ResNet-50.prototxt": [(False, 32), (True, 32)],
    "shufflenet-v2/shufflenet_v2_x0.5.prototxt": [(False, 128)],
    gpu_jobs.FCN: [(True, 1)],
    "c3d/c3d_ucf101_deploy.prototxt": [(False, 16), (True, 16)],
    "mobilenet/mobilenet_v2_deploy.prototxt": [(False, 32), (True, 32)],
    "resnext50/ResNeXt-50-deploy.prototxt": [(False, 32), (True, 32)],
    "densenet121/deploy_densenet121.prototxt": [(False, 32)],
    RESNET50: [(True, 32)],
    "vgg16-v1/deploy_features.prototxt": [(False, 32)],
    "alexnet/deploy.prototxt": [(True, 256)],
}
PEERS = {"compiled": "`torch.compile` in a CUDA graph", "graph": "PyTorch in a CUDA graph"}


def published(zoo: Path | None) -> list[Workload]:
    models = ZOO_MODELS.items() if zoo else ()
    rows = [Workload(str(zoo / model), *row) for model, listed in models for row in listed]
    return rows + [Workload("resnet18", training, 128, prelu=True) for training in (False, True)]


def groups_of_duels(zoo: Path | None) -> list[list[Duel]]:
    """Each group fits the card's memory at once."""
    precisions = "fp32", "tf32", "bf16"
    main = [
        Duel(Workload(model, training, batch), precision, "compiled")
        for model in ("resnet18", "googlenet")
        for training, batch in ((True, 128), (False, 128), (False, 1))
        for precision in precisions
    ]
    main += [
        Duel(Workload("resnet18", training, 128), "fp16", "compiled") for training in (True, False)
    ]
    small = [Duel(Workload(m, True, 64), p, "graph") for m in ("lstm", "lenet") for p in precisions]
    return [
        main,
        [Duel(workload, "bf16", "compiled") for workload in published(zoo)],
        [Duel(workload, "fp32", "graph") for workload in published(zoo)] + small,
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


def _summary(outcomes: list[Outcome], peer: str, works: list[Workload]) -> list[str]:
    pairs = [o.times[peer] for o in outcomes if peer in o.times and o.duel.workload in works]
    if not (ratios := [theirs.ms / ours.ms for ours, theirs in pairs]):
        return []
    return [
        f"The {len(ratios)} rows of published nets and of PReLU have a geometric mean of "
        f"**{statistics.geometric_mean(ratios):.2f}x**, and the worst is {min(ratios):.2f}x."
    ]


def tables(outcomes: list[Outcome], zoo: Path | None) -> str:
    def section(title: str, header: list[str], key: str, cells: Any) -> list[str]:
        rows = [[o.duel.workload, o.duel.precision, *cells(o)] for o in outcomes if key in o.times]
        return [f"### {title}", table(["Work", "Precision", *header], rows)] if rows else []

    times = ["Ours, ms", "Peer, ms", "Speed-up"]
    parts = []
    for key, name in PEERS.items():
        parts += section(
            f"Against {name}",
            [*times, "Results differ by"],
            key,
            lambda o, k=key: [*_versus(o.times[k]), f"{o.difference:.0e}"],
        )
        parts += _summary(outcomes, key, published(zoo))
    parts += section(
        "With a fresh host batch on each call, against the same uploading too",
        times, "upload", lambda o: _versus(o.times["upload"]),
    )  # fmt: skip
    parts += section(
        "Against eager PyTorch",
        [*times, "Ours, MiB", "Peer, MiB"],
        "eager",
        lambda o: [*_versus(o.times["eager"]), *o.mebibytes],
    )
    return "\n\n".join(parts)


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
    files = [*ZOO_MODELS, gpu_jobs.MTCNN, gpu_jobs.FASTER_RCNN]
    parser.add_argument("--zoo", type=Path, help=f"a folder with {', '.join(files)}")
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
    print(machine(), tables(outcomes, arguments.zoo), sep="\n\n", flush=True)
    reports = {
        "jobs": lambda: gpu_jobs.report(arguments.zoo),
        "feeding": gpu_feeding.report,
        "pipeline": gpu_pipeline.report,
        "long run": gpu_long_run.report,
    }
    for name, report in reports.items():
        if wanted(name):
            print("", report(), sep="\n", flush=True)
    agreed = {o.duel for o in outcomes if o.difference <= TOLERANCE[o.duel.precision]}
    if wrong := [duel for group in groups for duel in group if duel not in agreed]:
        sys.exit(f"these failed, or the two sides' results differ: {wrong}")


if __name__ == "__main__":
    main()
