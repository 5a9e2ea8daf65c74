"""`keep_best`, in runs that are killed, resumed, copied and started again."""

import shutil
from pathlib import Path

import pytest

from pycaffe_lite import TEST, DefinitionError, Net, get_solver
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.solver_state import read_state, write_state
from pycaffe_lite.solver.best import BestKeeper
from tests.support.training import snapshots, weight, write_solver

TESTED = "test_iter: 1 test_interval: 2"


def keeping(settings="", base_lr=0.5, state=None):
    """At a rate of 0.5, the loss at iteration t is 2 / 4^t. At 2 it stays, and at 3 it grows."""
    solver = get_solver(write_solver(f"{TESTED} {settings}", base_lr))
    solver.keep_best("loss")
    if state:
        solver.restore(state)
    return solver


def pair(iteration, suffix=""):
    return [
        f"solver_best_iter_{iteration}.{kind}{suffix}" for kind in ("caffemodel", "solverstate")
    ]


@pytest.mark.parametrize(("mode", "iteration", "score"), [(None, 2, 0.125), ("max", 4, 4.5)])
def test_only_the_best_snapshot_is_kept(device, mode, iteration, score):
    solver = get_solver(write_solver(TESTED))
    solver.keep_best("loss", mode)
    solver.add_callback(lambda: solver.iter == 3 and solver.net.params["line"][0].data.fill(7))
    solver.step(5)
    assert snapshots() == pair(iteration)
    assert (solver.best.iteration, solver.best.score) == (iteration, score)
    assert Net("net.prototxt", solver.best.weights, TEST).forward()["loss"] == score


def test_a_resumed_run_knows_the_best_so_far():
    solver = keeping("snapshot: 3")
    solver.step(3)
    resumed = get_solver("solver.prototxt")
    resumed.restore("solver_iter_3.solverstate")
    resumed.keep_best("loss")
    assert resumed.best == solver.best
    resumed.step(2)
    assert snapshots("*best") == pair(4)


@pytest.mark.parametrize("suffix", ["", ".h5"])
@pytest.mark.parametrize("state", ["solver_iter_1", "solver_iter_3", "solver_best_iter_8"])
def test_a_best_from_after_the_resumed_state_stays_until_it_is_beaten(state, suffix, monkeypatch):
    settings = "test_initialization: false" + " snapshot_format: HDF5" * bool(suffix)
    keeping(f"{settings} snapshot: 1").step(9)
    monkeypatch.chdir(shutil.copytree(".", "copy", copy_function=shutil.copyfile))
    resumed = keeping(settings, 2, f"{state}.solverstate{suffix}")
    resumed.step(9)
    assert (resumed.best.iteration, resumed.best.score) == (8, 2 / 4**8)
    assert snapshots("*best") == pair(8, suffix) == [resumed.best.weights, resumed.best.state]
    resumed.param.base_lr = 1
    resumed.step(3)
    assert (resumed.best.score, snapshots("*best")) == (0, pair(resumed.best.iteration, suffix))


def test_a_best_whose_files_are_gone_is_forgotten():
    keeping("snapshot: 3").step(3)
    Path(pair(2)[0]).unlink()
    assert keeping(state="latest").best is None


def test_a_beaten_snapshot_that_a_killed_run_left_is_removed(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(BestKeeper, "remove_beaten", lambda self: None)
        keeping("snapshot: 3").step(5)
    keeping(base_lr=3, state="latest").step(1)
    assert snapshots("*best") == pair(4)


def test_a_new_run_does_not_lose_an_earlier_runs_better_snapshot():
    keeping().step(5)
    slower = keeping(base_lr=0.1)
    slower.step(7)
    assert snapshots() == [*pair("4_earlier1"), *pair(6)]
    assert weight(keeping(state=pair("4_earlier1")[1]).net) == 1 + 2 / 2**4


def test_the_same_run_again_leaves_one_snapshot():
    for _ in range(2):
        keeping().step(5)
    assert snapshots() == pair(4)


def test_a_state_without_a_runs_number_keeps_its_best():
    """There, a best snapshot holds the record of the one that it beat."""
    keeping("snapshot: 3").step(3)
    for path, iteration, score in (("solver_iter_3.solverstate", 2, 0.125), (pair(2)[1], 0, 2)):
        state = read_state(path)
        state.resume.best.CopyFrom(pb.BestProgress(output="loss", iter=iteration, score=score))
        write_state(path, state)
    resumed = keeping("snapshot: 3", 3, "latest")
    resumed.step(3)
    again = keeping(state="latest")
    assert (again.iter, again.best.iteration, again.best.score) == (6, 2, 0.125)


def test_keep_best_needs_an_output_of_a_test_net():
    with pytest.raises(DefinitionError, match="no test net"):
        get_solver(write_solver()).keep_best("loss")
    with pytest.raises(DefinitionError, match='did you mean "loss"'):
        get_solver(write_solver(TESTED)).keep_best("Loss")
