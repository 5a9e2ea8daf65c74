"""A run with shuffling, BatchNorm, Dropout and recurrent state, stopped and resumed."""

import warnings
from pathlib import Path

import numpy as np
import pytest

import caffe
from pycaffe_lite.formats.solver_state import read_state
from pycaffe_lite.solver.progress import read_progress
from tests.support import ranks
from tests.support.resuming import saved_bits, solver_text, write_run


@pytest.fixture(autouse=True)
def _run(in_scratch_folder):
    write_run()


def assert_same_ends():
    bits = [saved_bits(f"{name}_iter_10.caffemodel") for name in ("broken", "unbroken")]
    np.testing.assert_array_equal(*bits)


def solve(solver, nccl):
    solver.solve()


@ranks.launchers
def test_the_command_resumes_exactly_with_as_many_ranks(launcher):
    for name, end, seed in (("unbroken", 10, 1), ("broken", 4, 1), ("broken", 10, 7)):
        Path("solver.prototxt").write_text(solver_text(name, end, seed))
        assert "not exact" not in ranks.train(launcher, "solver.prototxt", "-snapshot", "latest")
    assert_same_ends()


@pytest.mark.parametrize("moment", ["after step", "after a test"])
def test_rank_0_can_snapshot_by_itself(moment):
    def broken(solver, nccl):
        if moment == "after a test":
            solver.add_callback(on_test=solver.snapshot)
        solver.step(7)
        if moment == "after step" and caffe.solver_rank() == 0:
            solver.snapshot()

    assert ranks.in_threads(solver_text("unbroken", 10), solve) == [None, None]
    assert ranks.in_threads(solver_text("broken", 10), broken) == [None, None]
    text = solver_text("broken", 10, seed=7)
    assert ranks.in_threads(text, solve, 2, lambda s: s.restore("latest")) == [None, None]
    assert_same_ends()


@pytest.mark.parametrize(("before", "after"), [(2, 1), (1, 2), (2, 3)])
def test_another_number_of_ranks_goes_on_from_the_same_record_with_a_warning(before, after):
    def work(solver, nccl):
        progress = {entry.name: entry for entry in read_progress(solver.net).layer}
        solver.solve()
        return progress["data"].rows, progress["data"].seed, progress["drop"].state[0].words

    ranks.in_threads(solver_text("run", 3), solve, before)
    seed = read_state("run_iter_3.solverstate").resume.net[0].layer[0].seed
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = ranks.in_threads(
            solver_text("run", 5), work, after, lambda s: s.restore("latest")
        )
    (warning,) = caught
    assert f"state of {before} rank(s) and this run has {after}" in str(warning.message)
    assert {result[:2] for result in results} == {(3 * 2 * 6 * before, seed)}
    assert len({result[2] for result in results}) == after
    assert read_state("run_iter_5.solverstate").iteration == 5
