import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from pycaffe_lite.core.errors import CaffeWarning, FormatError, WeightsError
from pycaffe_lite.formats.solver_state import read_state, write_state
from pycaffe_lite.formats.weights import read_weights
from pycaffe_lite.solver import get_solver
from tests.support.training import NET, snapshots, weight, write_solver

STATE = "solver_iter_1.solverstate"


def snapshot_of(settings="", **options):
    solver = get_solver(write_solver(f"max_iter: 1 {settings}", **options))
    solver.solve()
    return solver


@pytest.mark.parametrize(
    ("prefix", "stem"),
    [("new/deep/run", "new/deep/run"), ("there", "there/solver"), ("new/", "new/solver")],
)
def test_prefixes(prefix, stem):
    Path("there").mkdir()
    snapshot_of(f'snapshot_prefix: "{prefix}"')
    assert Path(f"{stem}_iter_1.solverstate").is_file()


def test_the_last_snapshot_is_written_once_or_not_at_all(capfd):
    get_solver(write_solver("max_iter: 3 snapshot_after_train: false")).solve()
    assert snapshots() == []
    get_solver(write_solver("max_iter: 4 snapshot: 2")).solve()
    assert capfd.readouterr().err.count("Snapshotting to") == 2


@pytest.mark.parametrize("settings", ["", "snapshot: 50 snapshot_after_train: false"])
def test_a_folder_that_cannot_be_written_fails_before_the_first_iteration(settings):
    solver = get_solver(write_solver(f'max_iter: 99 snapshot_prefix: "net.prototxt/x" {settings}'))
    with pytest.raises(OSError, match=r"snapshot_prefix.*net\.prototxt"):
        solver.solve()
    assert solver.iter == 0


def test_snapshot_diff_stores_the_update(device):
    snapshot_of("snapshot_diff: true")
    assert read_weights("solver_iter_1.caffemodel").layers[1].blobs[0].diff.item() == 1


def test_restoring_reaches_held_views_test_nets_and_momentum(device):
    solver = snapshot_of("momentum: 0.5 test_iter: 1 test_interval: 100")
    held = solver.net.params["line"][0].data
    solver.step(3)
    solver.restore(Path(STATE))
    assert (solver.iter, held.item(), weight(solver.test_nets[0])) == (1, 2, 2)
    solver.step(1)
    assert held.item() == 1


@pytest.mark.parametrize("stem", ["solver_iter_1", "renamed"])
def test_moved_and_renamed_snapshots_resume(stem):
    snapshot_of()
    Path("moved").mkdir()
    for suffix in (".caffemodel", ".solverstate"):
        Path(f"solver_iter_1{suffix}").rename(f"moved/{stem}{suffix}")
    solver = get_solver("solver.prototxt")
    solver.restore(f"moved/{stem}.solverstate")
    assert weight(solver.net) == 2


def test_weights_overwritten_by_a_later_run_are_passed_over_or_noticed():
    snapshot_of()
    Path("kept").mkdir()
    for name in snapshots():
        shutil.copy(name, "kept")
    solver = snapshot_of(base_lr=0.25)
    solver.restore(f"kept/{STATE}")
    assert weight(solver.net) == 2

    as_in_caffe = replace(read_state(f"kept/{STATE}"), resume=None)
    write_state("kept/plain.solverstate", as_in_caffe)
    with pytest.raises(FormatError, match="differ from kept"):
        solver.restore("kept/plain.solverstate")

    Path("kept/solver_iter_1.caffemodel").unlink()
    with pytest.warns(CaffeWarning, match="have changed since"):
        solver.restore(f"kept/{STATE}")
    assert weight(solver.net) == 2.5


@pytest.mark.parametrize(
    ("settings", "net", "path", "error", "problem"),
    [
        ('type: "Adam"', NET, STATE, WeightsError, "1 history blobs, but Adam on this net has 2"),
        ("", NET.replace("[1, 1] }", "[1, 2] } shape { dim: 1 }"), STATE, WeightsError, '"line"'),
        ("", NET, "solver_iter_1.caffemodel", FormatError, "use -weights"),
        ("", NET, "lonely.solverstate", FormatError, r"gone_iter_1\.caffemodel, are missing"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(settings, net, path, error, problem):
    snapshot_of()
    snapshot_of('snapshot_prefix: "gone"')
    Path("gone_iter_1.caffemodel").unlink()
    Path("gone_iter_1.solverstate").rename("lonely.solverstate")
    solver = get_solver(write_solver(settings, net=net))
    with pytest.raises(error, match=problem):
        solver.restore(path)
    assert (solver.iter, solver.net.params["line"][0].data.min()) == (0, 3)


@pytest.mark.parametrize("format", ["BINARYPROTO", "HDF5"])
def test_what_piles_up_in_a_constant_is_in_the_snapshot(device, format):
    bias = 'layer { type: "Bias" bottom: "x" top: "x" bias_param { filler { value: 0.5 } } }'
    net = NET.replace('layer {\n  name: "line"', bias + 'layer {\n  name: "line"')
    path = write_solver(f"max_iter: 8 snapshot: 4 snapshot_format: {format}", 0.001, net=net)
    whole, resumed = get_solver(path), get_solver(path)
    whole.solve()
    resumed.solve("solver_iter_4.solverstate" + ".h5" * (format == "HDF5"))
    assert whole.net.blobs["x"].data > 4
    assert resumed.net.params["line"][0].data == whole.net.params["line"][0].data


@pytest.mark.filterwarnings("ignore:.*is also called")
@pytest.mark.parametrize("format", ["BINARYPROTO", "HDF5"])
def test_layers_of_one_name_are_each_tested_and_resumed(format):
    twins = """layer { name: "line" type: "ReLU" bottom: "y" top: "y" }
        layer { name: "line" type: "Scale" bottom: "y" top: "y" }"""
    net = NET.replace('layer { name: "loss"', twins + 'layer { name: "loss"')
    settings = f"test_iter: 1 test_interval: 9 snapshot_format: {format}"
    solver = snapshot_of(settings, base_lr=0.125, net=net)
    resumed = get_solver("solver.prototxt")
    resumed.restore("latest")
    for each in (solver.net, *solver.test_nets, resumed.net):
        # The gradient at the top is 2, so the weights go from 3 and 1 to these.
        assert [b.data.item() for layer in each.layers for b in layer.blobs] == [2.75, 0.25]
