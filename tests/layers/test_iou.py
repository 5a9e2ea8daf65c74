from pathlib import Path

import numpy as np
import pytest

from pycaffe_lite import TEST, Net
from pycaffe_lite.solver.scores import MeanScores
from tests.support.small_nets import layer, small_net

SCORES = np.eye(4)[[0, 0, 1, 1, 2, 2]].T.reshape(1, 4, 2, 3)
LABELS = np.reshape([0, 1, 1, 1, 255, 255], (1, 1, 2, 3))
IOU = layer("IoU", "x l", "y", "accuracy_param { ignore_label: 255 }")


def test_intersections_and_unions(device):
    net = small_net(IOU, x=SCORES, l=LABELS)
    np.testing.assert_array_equal(net.forward()["y"], [[1, 2, 0, 0], [2, 3, 0, 0]])


def test_a_test_pools_its_batches_and_names_the_classes(tmp_path, monkeypatch):
    shapes = "input_param { shape { dim: [1, 4, 2, 3] } shape { dim: [1, 1, 2, 3] } }"
    Path(tmp_path, "net.prototxt").write_text(layer("Input", "", "x l", shapes) + IOU)
    Path(tmp_path, "labels.txt").write_text("sky\nsea\nboat\nwhale\n")
    net = Net(str(tmp_path / "net.prototxt"), TEST)
    means = MeanScores(net)
    for labels in (LABELS, np.ones_like(LABELS)):
        net.blobs["x"].data[...], net.blobs["l"].data[...] = SCORES, labels
        means.add_batch()
    assert means.scores == {"y": pytest.approx((1 / 4 + 4 / 9 + 0 / 2) / 3)}
    lines = []
    monkeypatch.setattr("pycaffe_lite.core.log.info", lambda line: lines.append(line.strip()))
    means.log_classes(shows_scores=False)
    assert lines == ["IoU of sky: 0.2500", "IoU of sea: 0.4444", "IoU of boat: 0.0000"]
