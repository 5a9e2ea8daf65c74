import struct
from pathlib import Path

import pytest

from tests.support.training import write_solver

events = pytest.importorskip("tensorboardX.proto.event_pb2", reason="no tensorboard extra")


def curves(folder):
    """Each record is a length, its checksum, an event and its checksum."""
    (file,) = Path(folder).iterdir()
    data, found = file.read_bytes(), {}
    while data:
        (size,) = struct.unpack_from("<Q", data)
        event, data = events.Event.FromString(data[12 : 12 + size]), data[16 + size :]
        for value in event.summary.value:
            found.setdefault(value.tag, {})[event.step] = value.simple_value
    return found


def test_losses_tests_rate_and_speed_are_written(caffe):
    settings = "display: 1 max_iter: 2 test_iter: 1 test_interval: 2 gamma: 0.5"
    caffe("train", write_solver(settings, policy="exp"), "-tensorboard", "s3:runs/a")
    found = curves("s3:runs/a")
    assert found.pop("solver/iterations_per_second")[1] > 0
    assert found == {
        "train/loss": {0: 2, 1: 0.5},
        "solver/loss": {0: 2, 1: 0.5},
        "solver/lr": {0: 0.5, 1: 0.25},
        "test/loss": {0: 2, 2: 0.28125},
    }
