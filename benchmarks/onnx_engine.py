"""Times a forward pass at batch 1 with each CPU engine, and in OpenCV 4, in one run.

    pip install -e '.[onnx]' 'opencv-python-headless<5'
    python -m benchmarks.onnx_engine --zoo FOLDER

All sides get the same weights and input, and nothing is timed unless their results agree.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

import caffe
from benchmarks import opencv_peer
from benchmarks.cpu import MOBILENET, save
from benchmarks.timing import table, time_in_turn
from benchmarks.workloads import Ours, Workload
from pycaffe_lite.backends.cpu import threads

#: Of the largest log probability. Probabilities themselves would hide all but the likeliest class.
TOLERANCE = 1e-3


class OnEngine(Ours):
    def __init__(self, workload: Workload, engine: str) -> None:
        super().__init__(workload)
        self.engine = engine

    def run(self, steps: int) -> None:
        caffe.set_engine(self.engine)
        super().run(steps)


def measure(workload: Workload, rounds: int) -> list[object]:
    engine, plain = OnEngine(workload, "onnxruntime"), OnEngine(workload, "numpy")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        inputs = save(plain, workload, folder)
        opencv = opencv_peer.OpenCv(folder / "net.prototxt", folder / "net.caffemodel", inputs)
    sides = [engine, plain, opencv]
    first, *others = (np.log(side.first_result().ravel() + 1e-30) for side in sides)
    for other in others:
        np.testing.assert_allclose(other, first, rtol=0, atol=TOLERANCE * np.abs(first).max())
    timings = time_in_turn([side.run for side in sides], rounds)
    return [workload, *timings, f"{timings[2].ms / timings[0].ms:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--zoo", type=Path, help=f"a folder that holds {MOBILENET}")
    parser.add_argument("--rounds", type=int, default=9, help="of ten passes each")
    arguments = parser.parse_args()
    if not opencv_peer.version():
        parser.error("it needs OpenCV 4: pip install 'opencv-python-headless<5'")
    models = ["resnet18", "googlenet"]
    if arguments.zoo:
        if not (arguments.zoo / MOBILENET).exists():
            parser.error(f"{arguments.zoo / MOBILENET} does not exist")
        models.append(str(arguments.zoo / MOBILENET))

    opencv_peer.cv2.setNumThreads(threads.count())
    rows = [measure(Workload(model, False, 1), arguments.rounds) for model in models]
    print(f"Median milliseconds a pass, on {threads.count()} threads\n")
    engine, opencv = f"ONNX Runtime {onnxruntime.__version__}", f"OpenCV {opencv_peer.version()}"
    print(table(["Work", f"{engine} engine", "NumPy engine", opencv, "OpenCV / engine"], rows))


if __name__ == "__main__":
    main()
