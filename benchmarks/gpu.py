"""The GPU tables. Each row has both sides, so the rows can be made in parts.

examples:
  python -m benchmarks.gpu --corpus models/ more_models/ --only "corpus .* infer"
  python -m benchmarks.gpu --corpus models/ --only "corpus .* train" --part 1/2
  python -m benchmarks.gpu --only "resnet18 train|pipeline|long run"
"""

from __future__ import annotations

import argparse
import importlib.metadata
import itertools
import os
import re
import statistics
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from benchmarks import gpu_feeding, gpu_jobs, gpu_long_run, gpu_pipeline
from benchmarks.corpus import Published, corpus
from benchmarks.gpu_duel import Duel, Outcome, Pairing, fight
from benchmarks.timing import Timing, table
from benchmarks.turns import side_by_side
from benchmarks.workloads import Workload
from pycaffe_lite.backends import runtime
from pycaffe_lite.core import settings

#: What each net of the corpus is timed against.
CORPUS_PEERS = {
    ("bf16", "compiled"): "bf16, `torch.compile`",
    ("fp32", "graph"): "fp32, PyTorch without TF32",
    ("fp32", "default"): "fp32, PyTorch's defaults",
}
#: Each precision, and the next wider one.
WIDER = {"tf32": "fp32", "bf16": "tf32", "fp16": "tf32"}
PEERS = {"compiled": "`torch.compile` in a CUDA graph", "graph": "PyTorch in a CUDA graph"}
#: None of these may open the card, since the jobs' processes are forked from the one that has them.
PRELOADED = ["cupy", "benchmarks.torch_peer", "benchmarks.gpu_duel"]


def shipped_duels() -> list[Duel]:
    precisions = "fp32", "tf32", "bf16"
    works = [
        Workload(model, training, batch)
        for training, batch in ((True, 128), (False, 128), (False, 1))
        for model in ("googlenet", "resnet18")
    ]
    duels = [
        Duel(
            work, ((precision, "compiled"),), meets_eager=work.batch > 1,
            uploads=work.model == "resnet18" and not work.training,
        )
        for work in works
        for precision in precisions + ("fp16",) * (work.model == "resnet18" and work.batch > 1)
    ]  # fmt: skip
    small = itertools.product(("lstm", "lenet"), precisions)
    return duels + [Duel(Workload(model, True, 64), ((name, "graph"),)) for model, name in small]


def corpus_duels(folders: Iterable[Path], every: int) -> list[Duel]:
    nets = corpus(folders)
    training = [Duel(replace(net, training=True), tuple(CORPUS_PEERS)) for net in nets[::every]]
    return training + [Duel(net, tuple(CORPUS_PEERS), ("tf32", "fp16")) for net in nets]


def _mixed(duels: list[Duel]) -> list[Duel]:
    """Training takes the most time and memory, so it starts early but is spread out."""
    training, others = ([d for d in duels if d.workload.training == t] for t in (True, False))
    turns = itertools.zip_longest(training, others[::2], others[1::2])
    return [duel for turn in turns for duel in turn if duel]


def _ratio(pair: list[Timing]) -> float:
    return pair[1].ms / pair[0].ms


def _versus(pair: list[Timing]) -> list[object]:
    return [*pair, f"**{_ratio(pair):.2f}x**"]


def shipped_tables(outcomes: dict[Duel, Outcome]) -> list[str]:
    def section(title: str, kind: str, more: list[str], cells: Callable[..., list]) -> list[str]:
        rows = [
            [duel.workload, pairing[0], *_versus(pair), *cells(outcome, pairing)]
            for duel, outcome in outcomes.items()
            for pairing, pair in outcome.times.items()
            if pairing[1] == kind
        ]
        header = ["Work", "Precision", "Ours, ms", "Peer, ms", "Speed-up", *more]
        return [f"### {title}", table(header, rows)] if rows else []

    def difference(outcome: Outcome, pairing: Pairing) -> list[str]:
        return [f"{outcome.differences[pairing]:.0e}"]

    parts = []
    for kind, name in PEERS.items():
        parts += section(f"Against {name}", kind, ["Results differ by"], difference)
    title = "With a fresh host batch on each call, against the same uploading too"
    parts += section(title, "upload", [], lambda *_: [])
    memory = ["Ours, MiB", "Peer, MiB"]
    return parts + section("Against eager PyTorch", "eager", memory, lambda o, _: o.mebibytes)


def corpus_tables(outcomes: dict[Duel, Outcome]) -> list[str]:
    def cell(outcome: Outcome, pairing: Pairing) -> str:
        pair, mark = outcome.times[pairing], "" if outcome.agrees(pairing) else " (results differ)"
        return f"{str(pair[1]).split()[0]} **{_ratio(pair):.2f}x**{mark}"

    def mean(pairing: Pairing) -> list[object]:
        ratios = {duel.workload: _ratio(o.times[pairing]) for duel, o in outcomes.items()}
        worst, values = min(ratios, key=ratios.get), ratios.values()
        return [
            CORPUS_PEERS[pairing], f"**{statistics.geometric_mean(values):.2f}x**",
            f"{min(values):.2f}x to {max(values):.2f}x", sum(ratio < 1 for ratio in values), worst,
        ]  # fmt: skip

    def own(outcome: Outcome) -> dict[str, Timing]:
        return outcome.own | {pairing[0]: pair[0] for pairing, pair in outcome.times.items()}

    precisions = ["fp32", *WIDER]
    ordered = sorted(outcomes.items(), key=lambda item: _ratio(item[1].times["bf16", "compiled"]))
    rows = [
        [duel.workload, *(own(o).get(name, "") for name in precisions)]
        + [cell(o, pairing) for pairing in CORPUS_PEERS]
        for duel, o in ordered
    ]
    slower = [
        f"{duel.workload} in {name} ({o.own[name].ms / o.own[wider].ms:.2f} times {wider})"
        for duel, o in ordered
        for name, wider in WIDER.items()
        if {name, wider} <= o.own.keys()
        and o.own[name].ms > o.own[wider].ms * (1.05 + max(o.own[name].spread, o.own[wider].spread))
    ]
    return [
        f"### The corpus: {len(rows)} rows",
        table(
            ["Ours against", "Geometric mean", "Range", "Rows behind", "Worst"],
            [*map(mean, CORPUS_PEERS)],
        ),
        "Slower than in the next wider precision, beyond 5% and the spread: "
        f"{', '.join(slower) or 'none'}.",
        table(
            ["Work", *(f"Ours in {name}, ms" for name in precisions), *CORPUS_PEERS.values()], rows
        ),
    ]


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
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--corpus", type=Path, nargs="+", default=[], help="folders of prototxts")
    parser.add_argument("--train", type=int, default=3, help="N trains each Nth of those nets")
    files = gpu_jobs.FCN, gpu_jobs.MTCNN, gpu_jobs.FASTER_RCNN
    parser.add_argument("--zoo", type=Path, help=f"for the jobs, a folder with {', '.join(files)}")
    parser.add_argument("--only", default="", help="a pattern for the rows")
    parser.add_argument(
        "--part", default="1/1", help="K/N takes each Nth of those rows from the Kth"
    )
    arguments = parser.parse_args(argv)
    wanted, (first, step) = re.compile(arguments.only).search, map(int, arguments.part.split("/"))
    duels = [
        duel for duel in corpus_duels(arguments.corpus, arguments.train) if wanted(f"corpus {duel}")
    ]
    duels = (duels + [duel for duel in shipped_duels() if wanted(f"shipped {duel}")])[
        first - 1 :: step
    ]
    os.environ |= {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    outcomes = side_by_side(fight, _mixed(duels), settings.core_count(), PRELOADED)
    outcomes = {duel: outcomes[duel] for duel in duels if duel in outcomes}
    published = {duel: o for duel, o in outcomes.items() if isinstance(duel.workload, Published)}
    shipped = {duel: outcome for duel, outcome in outcomes.items() if duel not in published}
    parts = (corpus_tables(published) if published else []) + shipped_tables(shipped)
    print(machine(), *parts, sep="\n\n", flush=True)
    reports = {
        "jobs": lambda: gpu_jobs.report(arguments.zoo),
        "feeding": gpu_feeding.report,
        "pipeline": gpu_pipeline.report,
        "long run": gpu_long_run.report,
    }
    for name, report in reports.items():
        if wanted(name):
            print("", report(), sep="\n", flush=True)
    agreed = {duel for duel, o in outcomes.items() if all(map(o.agrees, duel.pairings))}
    if wrong := [str(duel) for duel in duels if duel not in agreed]:
        sys.exit(f"these failed, or the two sides' results differ: {wrong}")


if __name__ == "__main__":
    main()
