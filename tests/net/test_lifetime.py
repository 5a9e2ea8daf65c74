"""Nets leave nothing behind, and do not get in each other's way."""

import gc
import os
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pycaffe_lite.backends import runtime
from pycaffe_lite.core.errors import CaffeError
from pycaffe_lite.core.memory import Memory
from pycaffe_lite.net import TRAIN, Net
from pycaffe_lite.solver import get_solver
from tests.support.data_cases import data, hdf5_data, image_data
from tests.support.data_nets import unpack_goldens
from tests.support.resuming import solver_text, write_run

HEAD = """layer { name: "ip" type: "InnerProduct" bottom: "data" top: "ip" loss_weight: 1
                  inner_product_param { num_output: 2 } }"""
BAD = 'layer { name: "fails_once_the_data_is_open" type: "Pooling" bottom: "label" top: "no" }'


@pytest.fixture(autouse=True)
def _work_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def resources(device):
    gc.collect()
    used = {
        "threads": threading.active_count(),
        "files": len(os.listdir("/proc/self/fd")),
        "buffers": sum(type(item) is Memory for item in gc.get_objects()),
    }
    if device == "gpu":
        used["device bytes"] = runtime.current_backend().xp.get_default_memory_pool().used_bytes()
    return used


@pytest.mark.skipif(sys.platform != "linux", reason="counts the files in /proc")
def test_a_thousand_nets_leave_nothing_behind(device):
    unpack_goldens(".")
    sources = [data("gray")] * 7 + [image_data("same.txt"), hdf5_data("a.h5"), data("gray") + BAD]

    def make_and_drop(count):
        for number in range(count):
            try:
                net = Net(sources[number % 10] + HEAD, TRAIN)
            except CaffeError:
                assert number % 10 == 9
                continue
            net.forward()
            net.backward()

    make_and_drop(10)  # whatever is made once for the process
    before = resources(device)
    make_and_drop(100 if device == "mirror" else 1112)  # a tenth of them fail to load
    after = resources(device)
    assert all(after[name] <= before[name] for name in before), (before, after)


def test_a_net_is_freed_at_once_without_the_collector(device):
    write_run()
    gc.collect()
    gc.disable()
    try:
        net = Net("net.prototxt", TRAIN)
        net.forward()
        net.backward()
        alive = [weakref.ref(net), weakref.ref(net.params["conv"][0].storage.data)]
        del net
        assert [reference() for reference in alive] == [None, None]
    finally:
        gc.enable()


def test_solvers_in_separate_threads_give_what_they_give_alone(device):
    runtime.set_deterministic(True)
    write_run()
    seeds = range(4)
    barrier = threading.Barrier(len(seeds))

    def train(solver, together):
        if together:
            barrier.wait(60)
        held = solver.net.params["conv"][0].data
        for _ in range(6):
            solver.step(2)
        return held.copy()

    alone = [train(get_solver(solver_text("run", 0, seed)), False) for seed in seeds]
    solvers = [get_solver(solver_text("run", 0, seed)) for seed in seeds]
    with ThreadPoolExecutor(len(seeds)) as pool:
        together = list(pool.map(train, solvers, [True] * len(seeds)))
    np.testing.assert_array_equal(together, alone)
    assert not np.array_equal(alone[0], alone[1])
