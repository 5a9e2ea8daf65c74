"""Decoding processes change nothing but the time."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pycaffe_lite.core.errors import CaffeWarning, DataError
from pycaffe_lite.core.randomness import set_random_seed
from pycaffe_lite.data import decoders, workers
from pycaffe_lite.formats import caffe_pb2 as pb
from tests.support.data_cases import data, image_data, window_data
from tests.support.data_inputs import noise, oriented, saved, write_lmdb
from tests.support.data_nets import load, take

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the processes need /proc")

CROP = "crop_size: 16 mirror: true"
SOURCES = {
    "list": image_data("list.txt", 9, CROP),
    "cached": image_data(
        "list.txt", 1, CROP, 'root_folder: "images/" new_height: 20 new_width: 20 cache: true'
    ),
    "database": data("db", 9, f"{CROP} force_color: true", "shuffle: true"),
    "windows": window_data("windows.txt", 9, CROP, "fg_fraction: 1"),
}


@pytest.fixture(autouse=True)
def _files():
    Path("images").mkdir()
    files = [
        saved(Image.fromarray(noise(40 + i, 70 - i, 3)), kind, exif=oriented(1 + i % 8))
        for i, kind in enumerate(["JPEG", "JPEG", "PNG"] * 8)
    ]
    for index, content in enumerate(files):
        Path(f"images/{index}").write_bytes(content)
    Path("list.txt").write_text("".join(f"{i} {i}\n" for i in range(24)))
    Path("windows.txt").write_text(
        "".join(f"# {i}\n{i}\n3 40 40\n1\n1 1 2 3 30 35\n" for i in range(24))
    )
    write_lmdb("db", [pb.Datum(data=file, encoded=True, label=i) for i, file in enumerate(files)])


@pytest.fixture
def answers(monkeypatch):
    """Whether a process decoded each image that it was asked for. They serve from the start."""
    found, decode, ask = [], decoders.Decoders.decode, decoders.Decoders.are_ready_for

    def wait_until_ready(self, images):
        while not ask(self, images):
            time.sleep(0.01)
        return True

    def watched(self, *arguments):
        results = decode(self, *arguments)
        found.extend(result is not None for result in results)
        return results

    monkeypatch.setattr(workers, "core_count", lambda: 4)
    monkeypatch.setattr(decoders, "_LEAST_IMAGES", 0)
    monkeypatch.setattr(decoders.Decoders, "are_ready_for", wait_until_ready)
    monkeypatch.setattr(decoders.Decoders, "decode", watched)
    return found


def children(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    return {int(child) for task in tasks for child in task.read_text().split()}


def batches(text, passes=20):
    set_random_seed(3)
    return take(load(text), passes, "data")


@pytest.mark.parametrize("name", SOURCES)
def test_the_batches_are_those_of_threads(device, name, request, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PYCAFFE_LITE_DISABLE", "decoders")
        expected = batches(SOURCES[name])
    answers = request.getfixturevalue("answers")
    np.testing.assert_array_equal(batches(SOURCES[name]), expected)
    assert np.mean(answers) > 0.9


def test_warnings_and_errors_still_name_the_file(answers):
    net = load(image_data("list.txt", 1, CROP))
    Path("images/19").write_bytes(Path("images/19").read_bytes()[:-50])
    Path("images/22").write_bytes(b"nothing")
    with pytest.warns(CaffeWarning, match="images/19 is damaged"):
        assert take(net, 22).tolist() == list(range(22))
    with pytest.raises(DataError, match=r"list\.txt:23: the image images/22 is in no known"):
        net.forward()
    assert any(answers)


def test_threads_take_over_from_dead_processes_and_none_outlives_the_net(answers):
    before, net = children(os.getpid()), load(SOURCES["list"])
    assert take(net, 12).tolist() == [i % 24 for i in range(108)]
    (parent,) = children(os.getpid()) - before
    processes = children(parent)
    assert len(processes) == 4
    os.kill(min(processes), signal.SIGKILL)
    assert take(net, 24).tolist() == [i % 24 for i in range(108, 324)]
    net.layers[0].close()
    assert not any(Path(f"/proc/{pid}").exists() for pid in (parent, *processes))
