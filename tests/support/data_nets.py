"""Helpers for the tests that read data through a net."""

import importlib.util
import os
import threading
import zipfile

import numpy as np
import pytest

from pycaffe_lite.core.randomness import set_random_seed
from pycaffe_lite.net import Net
from tests.support.data_cases import GOLDEN, TRAIN
from tests.support.data_inputs import datum, write_lmdb

needs_leveldb = pytest.mark.skipif(
    not any(map(importlib.util.find_spec, ["plyvel", "plyvel_next"])),
    reason="no plyvel; install the leveldb extra",
)
BACKENDS = ["lmdb", pytest.param("leveldb", marks=needs_leveldb)]


def unpack_goldens(folder):
    with zipfile.ZipFile(GOLDEN / "files.zip") as archive:
        archive.extractall(folder)
    return folder


def load(text, phase=TRAIN):
    """The net of `text`, by way of the file net.prototxt in the working folder."""
    with open("net.prototxt", "w", encoding="utf-8") as file:
        file.write(text)
    return Net("net.prototxt", phase)


def take(net, passes, top="label"):
    return np.concatenate([net.forward()[top].copy() for _ in range(passes)])


def counting_lmdb(path, count, shape=(1, 2, 2)):
    """Record i has the label i, and i % 256 in every pixel."""
    return write_lmdb(path, [datum(np.full(shape, i % 256, np.uint8), i) for i in range(count)])


def our_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("pycaffe-lite")}


def snapshot(folder):
    """Every file under `folder`, with its content and the time that it last changed."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), os.stat(path).st_mtime_ns) for path in files}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """Each test runs in an empty folder, with a fixed seed."""
    monkeypatch.chdir(tmp_path)
    set_random_seed(0)
