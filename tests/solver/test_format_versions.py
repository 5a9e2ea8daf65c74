"""Every version of our additions to the solver state still resumes. Each has files of its own."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from pycaffe_lite.errors import CaffeWarning, FormatError
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.definitions import read_solver
from pycaffe_lite.formats.solver_state import FORMAT_VERSION, read_state, write_state
from pycaffe_lite.solver import get_solver
from pycaffe_lite.solver.progress import read_progress
from tests.support.goldens import GOLDEN

FOLDER = GOLDEN / "snapshots"
STATE = "run_iter_3.solverstate"


def solver_with_seed(seed):
    param = read_solver(FOLDER / "solver.prototxt").message
    param.random_seed = seed
    return get_solver(param)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["", ".h5"])
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_each_version_resumes(device, version, suffix):
    path = FOLDER / f"version{version}" / (STATE + suffix)
    stored = read_state(path).resume
    assert stored.version == version
    data, drop, lstm = stored.net[0].layer
    assert (data.rows, stored.net[1].layer[0].rows) == (3, 4)  # 3 steps; 2 tests of 2 batches
    assert np.frombuffer(drop.state[0].words, "<u4")[2] == 3  # the stream's count of draws
    assert [np.frombuffer(array.words, "<f4").all() for array in lstm.state] == [True, True]

    ends = []
    for seed in (2, 3):  # the state decides what follows, and the seed does not
        solver = solver_with_seed(seed)
        solver.restore(path)
        assert [read_progress(net) for net in (solver.net, *solver.test_nets)] == list(stored.net)
        solver.step(2)
        ends.append(solver.net.params["lstm"][0].data)
    np.testing.assert_array_equal(*ends)


def test_a_later_version_resumes_as_caffes_would_with_a_warning():
    shutil.copytree(FOLDER / "version1", ".", dirs_exist_ok=True)
    write_state(STATE, replace(read_state(STATE), resume=pb.ResumeState(version=99)))
    solver = solver_with_seed(1)
    with pytest.warns(CaffeWarning, match="format version 99.*upgrade"):
        solver.restore(STATE)
    assert solver.iter == 3


def test_a_state_that_is_cut_within_or_after_our_additions_is_refused(tmp_path):
    whole = (FOLDER / "version1" / STATE).read_bytes()
    for size in range(whole.index(b".caffemodel") + len(".caffemodel") + 1, len(whole)):
        (tmp_path / STATE).write_bytes(whole[:size])
        with pytest.raises(FormatError, match="ends early"):
            read_state(STATE)


@pytest.mark.parametrize(
    "layer",
    [{"seed": 2**63}, {"rows": 2**62}, {"state": [{"shape": {"dim": [2]}, "words": b"1234"}]}],
)
def test_impossible_additions_are_refused(layer):
    resume = pb.ResumeState(version=1, net=[{"layer": [layer]}])
    write_state(STATE, replace(read_state(FOLDER / "version1" / STATE), resume=resume))
    with pytest.raises(FormatError, match="damaged"):
        read_state(STATE)
