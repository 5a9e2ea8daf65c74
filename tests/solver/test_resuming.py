"""Exact resuming from each kind of source, `latest`, and snapshots that fail to be written."""

import errno
import os
import re
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest

from pycaffe_lite.backends import runtime
from pycaffe_lite.core.errors import CaffeWarning, FormatError, WeightsError
from pycaffe_lite.solver import get_solver
from pycaffe_lite.solver import snapshots as snapshot_module
from tests.support import data_cases as cases
from tests.support.data_nets import counting_lmdb, needs_leveldb, snapshot, take, unpack_goldens
from tests.support.resuming import saved_bits, solver_text, write_run
from tests.support.training import weight, write_solver

pytestmark = pytest.mark.filterwarnings("ignore:.*has no loss")
RANDOM_CROP = "crop_size: 3 mirror: true"


def reading(layer, more=""):
    """A solver whose net is one data layer."""
    return get_solver(f'base_lr: 0 lr_policy: "fixed" {more} net_param {{ {layer} }}')


@pytest.mark.parametrize("form", ["", "snapshot_format: HDF5"])
@pytest.mark.parametrize("stop", [4, 5])
def test_weights_and_test_scores_are_those_of_the_unbroken_run(device, form, stop):
    runtime.set_deterministic(True)
    write_run()
    unbroken = get_solver(solver_text("unbroken", 10))
    unbroken.solve()
    first = get_solver(solver_text("broken", 10, more=form))
    first.step(stop)
    first.snapshot()
    second = get_solver(solver_text("broken", 10, seed=2))
    second.solve("latest")
    bits = [saved_bits(f"{name}_iter_10.caffemodel") for name in ("broken", "unbroken")]
    np.testing.assert_array_equal(*bits)
    assert second.test_results[0] == pytest.approx(unbroken.test_results[0], rel=1e-5)


def test_a_snapshot_after_a_test_began_repeats_that_test_on_the_same_data():
    counting_lmdb("db", 50)
    options = "test_iter: 2 test_interval: 3"
    solver = reading(cases.data("db", 1), options)
    solver.add_callback(on_test=solver.snapshot)
    solver.step(4)
    resumed = reading(cases.data("db", 1), options)
    resumed.restore("solver_iter_3.solverstate")
    resumed.step(1)
    assert resumed.test_results[0]["label"] == solver.test_results[0]["label"] == 2.5


@pytest.mark.parametrize(
    "layer",
    [
        cases.data("gray", 2, RANDOM_CROP),
        cases.data("gray", 2, more="shuffle: true"),
        pytest.param(cases.data("raw_leveldb", 2, RANDOM_CROP), marks=needs_leveldb),
        cases.image_data("same.txt", 2, RANDOM_CROP, 'root_folder: "images/" shuffle: true'),
        cases.image_data("same.txt", 2, more='root_folder: "images/" rand_skip: 5'),
        cases.hdf5_data("h5.txt", 2, "shuffle: true"),
        cases.hdf5_data("a.h5", 1, "shuffle: true"),
        cases.window_data("windows.txt", transform="crop_size: 8 mirror: true"),
        """layer { name: "data" type: "DummyData" top: "data"
                   dummy_data_param { shape { dim: 4 } data_filler { type: "gaussian" } } }""",
    ],
    ids=lambda layer: re.search(r'type: "(\w+)"', layer)[1],
)
def test_every_source_goes_on_with_the_same_batches(layer):
    unpack_goldens(".")
    solver = reading(layer, "random_seed: 1")
    solver.step(2)
    solver.snapshot()
    expected = take(solver.net, 8, "data")
    for resumed in (solver, reading(layer, "random_seed: 2")):
        resumed.restore("latest")
        np.testing.assert_array_equal(take(resumed.net, 8, "data"), expected)


def test_reading_goes_on_from_the_same_record_under_another_batch_size():
    counting_lmdb("db", 50)
    solver = reading(cases.data("db", 4))
    solver.step(3)
    solver.snapshot()
    resumed = reading(cases.data("db", 2))
    resumed.restore("latest")
    assert take(resumed.net, 1).tolist() == [12, 13]


def test_memory_data_goes_on_in_the_arrays_that_were_set_before():
    layer = """layer { name: "data" type: "MemoryData" top: "data" top: "label"
               memory_data_param { batch_size: 2 channels: 1 height: 1 width: 1 } }"""
    solver, resumed = reading(layer), reading(layer)
    for each in (solver, resumed):
        each.net.set_input_arrays(np.zeros((6, 1, 1, 1)), np.arange(6))
    solver.step(2)
    solver.snapshot()
    resumed.restore("latest")
    assert take(resumed.net, 1).ravel().tolist() == [4, 5]


def test_a_layer_that_has_changed_is_named():
    write_run()
    get_solver(solver_text("run", 1)).solve()
    Path("net.prototxt").write_text(Path("net.prototxt").read_text().replace('"drop"', '"new"'))
    with pytest.warns(CaffeWarning, match='fits "new", so resuming is not exact'):
        get_solver(solver_text("run", 2)).restore("latest")


def test_latest_is_the_highest_iteration_of_this_prefix_or_a_fresh_start():
    solver = get_solver(write_solver('snapshot: 1 snapshot_prefix: "out/a[1]"'))
    solver.restore("latest")
    assert solver.iter == 0
    solver.step(10)
    for other in ("a[1]_best_iter_99", "a1_iter_99", "a[1]_iter_5_iter_99"):
        shutil.copy("out/a[1]_iter_2.solverstate", f"out/{other}.solverstate")
    solver = get_solver("solver.prototxt")
    solver.restore("latest")
    assert solver.iter == 10


def latest():
    solver = get_solver("solver.prototxt")
    solver.restore("latest")
    return solver


@pytest.mark.parametrize("format", ["BINARYPROTO", "HDF5"])
def test_latest_is_the_last_written_even_in_a_copy_of_the_folder(format, monkeypatch):
    get_solver(write_solver("snapshot: 2")).step(10)
    write_solver(f"snapshot: 2 snapshot_format: {format}", base_lr=0.25)
    get_solver("solver.prototxt").step(4)
    monkeypatch.chdir(shutil.copytree(".", "copy"))
    for path in Path().glob("solver_iter_4.*"):
        os.utime(path, (0, 0))
    resumed = latest()
    assert (resumed.iter, weight(resumed.net)) == (4, 1 + 2 * 0.75**4)
    resumed.step(2)
    assert latest().iter == 6
    resumed.restore("solver_iter_2.solverstate")  # to go another way from there
    resumed.step(2)
    assert latest().iter == 4


def test_writing_the_newest_snapshot_again_starts_no_new_run():
    solver = get_solver(write_solver("snapshot: 1"))
    solver.step(2)
    solver.snapshot()
    Path("solver_iter_2.caffemodel").unlink()
    with pytest.warns(CaffeWarning, match="not whole"):
        assert latest().iter == 1


def test_latest_does_not_fall_back_on_an_earlier_run():
    get_solver(write_solver("snapshot: 2")).step(4)
    get_solver("solver.prototxt").step(2)
    Path("solver_iter_2.caffemodel").unlink()
    with (
        pytest.warns(CaffeWarning, match="not whole"),
        pytest.raises(FormatError, match=r"solver_iter_4\.solverstate is an earlier run's"),
    ):
        latest()


@pytest.mark.parametrize("suffix", ["", ".h5"])
@pytest.mark.parametrize("file", ["caffemodel", "solverstate"])
@pytest.mark.parametrize("damage", ["empty", "half", "zeros"])
def test_latest_passes_over_a_snapshot_that_is_not_whole(suffix, file, damage):
    get_solver(write_solver("snapshot: 1" + " snapshot_format: HDF5" * bool(suffix))).step(2)
    path = Path(f"solver_iter_2.{file}{suffix}")
    whole = path.read_bytes()
    path.write_bytes({"half": whole[: len(whole) // 2], "zeros": bytes(99)}.get(damage, b""))
    solver = get_solver("solver.prototxt")
    with pytest.warns(CaffeWarning, match="solver_iter_2.*not whole"):
        solver.restore("latest")
    assert (solver.iter, weight(solver.net)) == (1, 2)


def test_latest_does_not_start_afresh_over_the_snapshots_of_another_solver():
    get_solver(write_solver("snapshot: 1")).step(1)
    with pytest.raises(WeightsError, match="history blobs"):
        get_solver(write_solver('type: "Adam"')).restore("latest")


def test_a_disk_that_fills_between_the_two_files_leaves_the_earlier_pair(tmp_path, monkeypatch):
    get_solver(write_solver("snapshot: 1")).step(1)
    solver = get_solver(write_solver("snapshot: 1", base_lr=0.1))
    before = snapshot(tmp_path)

    def fail(path, *_):
        raise OSError(errno.ENOSPC, "full", path)

    monkeypatch.setattr(snapshot_module, "write_state", fail)
    with pytest.raises(OSError, match=r"No space left on device: 'solver_iter_1\.solverstate'"):
        solver.step(1)
    assert snapshot(tmp_path) == before
    assert not list(tmp_path.glob(".*"))


@pytest.mark.skipif(os.name != "posix", reason="folders are synced on POSIX only")
def test_a_power_cut_finds_each_file_synced_before_it_has_its_name(monkeypatch):
    solver, synced, events = get_solver(write_solver()), set(), []
    fsync, replace = os.fsync, os.replace

    def spy_on_fsync(descriptor):
        status = os.fstat(descriptor)
        synced.add((status.st_ino, status.st_size))
        if stat.S_ISDIR(status.st_mode) and os.path.samestat(status, os.stat(".")):
            events.append("folder synced")
        fsync(descriptor)

    def spy_on_replace(source, target):
        assert (os.stat(source).st_ino, os.stat(source).st_size) in synced
        if Path(target).resolve().parent == Path.cwd():
            events.append(Path(target).suffix)
        replace(source, target)

    monkeypatch.setattr(os, "fsync", spy_on_fsync)
    monkeypatch.setattr(os, "replace", spy_on_replace)
    solver.snapshot()
    assert events == [".caffemodel", "folder synced", ".solverstate", "folder synced"]
