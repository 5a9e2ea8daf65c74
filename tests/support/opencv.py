"""OpenCV 4's reader of Caffe's nets, as an independent source of values."""

import numpy as np
import pytest


def forward(layers: str, **inputs) -> np.ndarray:
    """The last top of these layers, which have no weights. Skips the test without OpenCV 4."""
    cv2 = pytest.importorskip("cv2")
    if not hasattr(cv2.dnn, "readNetFromCaffe"):
        pytest.skip("OpenCV 5 has no reader for Caffe")
    text = "".join(f'input: "{name}" ' for name in inputs) + layers
    net = cv2.dnn.readNetFromCaffe(np.frombuffer(text.encode(), np.uint8))
    for name, values in inputs.items():
        net.setInput(np.float32(values), name)
    return net.forward()
