"""OpenCV 4's reader of Caffe models, as a side of a benchmark. OpenCV 5 has no such reader."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

try:
    import cv2
except ImportError:
    cv2 = None


def version() -> str | None:
    """None unless `pip install 'opencv-python-headless<5'` was run."""
    return cv2.__version__ if cv2 and hasattr(cv2.dnn, "readNetFromCaffe") else None


class OpenCv:
    def __init__(self, definition: Path, weights: Path, inputs: Mapping[str, np.ndarray]) -> None:
        self.net = cv2.dnn.readNetFromCaffe(str(definition), str(weights))
        for name, values in inputs.items():
            self.net.setInput(values, name)

    def run(self, steps: int) -> None:
        for _ in range(steps):
            self.net.forward()

    def first_result(self) -> np.ndarray:
        return self.net.forward()
