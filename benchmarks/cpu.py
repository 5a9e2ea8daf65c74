"""The CPU table, against real Caffe and OpenCV 4: python -m benchmarks.cpu [--zoo FOLDER]

Every side gets the same weights and input, and its results are checked before it is timed.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import platform
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from google.protobuf import text_format

import pycaffe_lite
from benchmarks import opencv_peer
from benchmarks.timing import table, time_in_turn
from benchmarks.workloads import Ours, Workload
from caffe.proto import caffe_pb2
from pycaffe_lite.backends.cpu import threads


class WithoutDropout(Workload):
    """Dropout drops nothing, since the sides draw different numbers and could not be compared."""

    def definition(self) -> caffe_pb2.NetParameter:
        net = super().definition()
        for layer in net.layer:
            if layer.type == "Dropout":
                layer.dropout_param.dropout_ratio = 0
        return net


WORKLOADS = [
    Workload("resnet18", True, 16),
    WithoutDropout("googlenet", True, 16),
    Workload("lenet", True, 64),
    Workload("resnet18", False, 1),
    Workload("googlenet", False, 1),
]
MOBILENET = "mobilenet/mobilenet_v2_deploy.prototxt"
#: The second loss depends on the first step's gradients and update.
CHECKED_STEPS = 2
#: Of the largest value, as in the golden tests of whole nets.
TOLERANCE = 1e-3
#: A round is this long for us. Idle OpenBLAS threads spin for about 0.1 s, on the next side's time.
ROUND_SECONDS = 1.0


def save(ours: Ours, workload: Workload, folder: Path) -> dict[str, np.ndarray]:
    """Writes the files that a peer loads, and returns the inputs."""
    (folder / "net.prototxt").write_text(text_format.MessageToString(workload.definition()))
    ours.net.save(str(folder / "net.caffemodel"))
    if workload.training:
        (folder / "solver.prototxt").write_text(workload.solver_text() + "\nsolver_mode: CPU")
    inputs = {name: ours.net.blobs[name].data.copy() for name in ours.net.inputs}
    np.savez(folder / "inputs.npz", **inputs)
    return inputs


class RealCaffe:
    """Drives caffe_worker.py."""

    def __init__(self, worker: subprocess.Popen[str], folder: Path) -> None:
        self._worker, self._folder = worker, folder
        self.version = self._answer()
        with np.load(folder / "results.npz") as results:
            self.results = list(results.values())

    def run(self, steps: int) -> None:
        print(steps, file=self._worker.stdin, flush=True)
        self._answer()

    def _answer(self) -> str:
        if line := self._worker.stdout.readline():
            return line.strip()
        raise SystemExit(f"real Caffe failed:\n{(self._folder / 'log').read_text()[-2000:]}")


@contextlib.contextmanager
def real_caffe(prefix: Path, folder: Path) -> Iterator[RealCaffe]:
    script = Path(__file__).with_name("caffe_worker.py")
    # -I keeps our own `caffe` package off its path.
    command = [prefix / "bin" / "python", "-I", script, str(CHECKED_STEPS)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(command, cwd=folder, stderr=log, text=True, **pipes) as worker,
    ):
        yield RealCaffe(worker, folder)


def difference(result: np.ndarray, expected: np.ndarray, what: str) -> float:
    error = float(np.abs(result.ravel() - expected.ravel()).max() / np.abs(expected).max())
    if not error <= TOLERANCE:
        raise SystemExit(f"{what} differs from real Caffe by {error:.2g} of its largest value")
    return error


def measure(workload: Workload, prefix: Path, rounds: int) -> tuple[list[object], str]:
    """A row of the table, and real Caffe's version."""
    ours = Ours(workload)
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        inputs = save(ours, workload, folder)
        caffe = stack.enter_context(real_caffe(prefix, folder))
        error = max(difference(ours.first_result(), r, str(workload)) for r in caffe.results)
        sides = [ours.run, caffe.run]
        if opencv_peer.version() and not workload.training:
            opencv = opencv_peer.OpenCv(folder / "net.prototxt", folder / "net.caffemodel", inputs)
            difference(opencv.first_result(), caffe.results[0], f"{workload} in OpenCV")
            sides.append(opencv.run)
        start = time.perf_counter()
        ours.run(1)
        steps = max(round(ROUND_SECONDS / (time.perf_counter() - start)), 1)
        own, *peers = time_in_turn(sides, rounds, steps)
    cells = [cell for peer in peers for cell in (peer, f"{peer.ms / own.ms:.2f}x")]
    return [workload, own, *cells, *["", ""] * (2 - len(peers)), f"{error:.0e}"], caffe.version


def processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--zoo", type=Path, help=f"a folder that holds {MOBILENET}")
    parser.add_argument(
        "--caffe",
        type=Path,
        default=os.environ.get("REFERENCE_CAFFE", "~/.cache/reference-caffe"),
        help="the prefix of a real Caffe, with bin/python (default: %(default)s)",
    )
    parser.add_argument("--only", default="", help="only the rows whose name contains this")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    pycaffe_lite.set_engine("numpy")  # onnx_engine.py has the default
    prefix, workloads = arguments.caffe.expanduser().resolve(), list(WORKLOADS)
    if not (prefix / "bin" / "python").exists():
        parser.error(f"there is no real Caffe in {prefix}; docs/testing.md says how to get one")
    if arguments.zoo:
        if not (arguments.zoo / MOBILENET).exists():
            parser.error(f"{arguments.zoo / MOBILENET} does not exist")
        workloads.append(Workload(str(arguments.zoo / MOBILENET), False, 1))
    workloads = [workload for workload in workloads if arguments.only in str(workload)]
    if not workloads or arguments.rounds < 1:
        parser.error("--only and --rounds leave nothing to measure")
    rows, versions = zip(*(measure(workload, prefix, arguments.rounds) for workload in workloads))
    header = ["Work", "Ours, ms", "Caffe, ms", "Ratio", "OpenCV, ms", "Ratio", "Off Caffe by"]
    print(table(header, rows))
    print(
        f"\n{processor()}, {threads.count()} threads. pycaffe-lite {pycaffe_lite.__version__}, "
        f"Python {platform.python_version()}, NumPy {np.__version__}, Caffe {versions[0]}, "
        f"OpenCV {opencv_peer.version() or '4 is not installed'}. "
        f"Medians of {arguments.rounds} rounds taken in turn, ± half their range."
    )


if __name__ == "__main__":
    main()
