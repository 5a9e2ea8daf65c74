"""The forks' policies, warm-up and `min_lr`, worked by hand from the forks' formulas."""

import struct
from pathlib import Path

import pytest

from pycaffe_lite import CaffeWarning, DefinitionError, get_solver, set_fork
from tests.support.training import weight, write_solver


@pytest.mark.parametrize(
    ("policy", "settings", "expected"),
    [
        ("fixed", "warmup_iter: 4 warmup_start_lr: 0.2", [0.2, 0.4, 0.6, 0.8, 1, 1]),
        ("fixed", "rampup_interval: 2 rampup_lr: 0.2", [0.2, 0.4, 1]),
        ("fixed", "rampup_interval: 2 min_lr: 0.1", [0.1, 0.25, 1]),
        ("exp", "gamma: 0.5 warmup_iter: 2 min_lr: 0.1", [0, 0.5, 0.25, 0.125, 0.1]),
        ("poly", "power: 1 max_iter: 4 min_lr: 0.2", [1, 0.8, 0.6, 0.4]),
        ("multistep", "gamma: 0.5 stepvalue: [0, 1] warmup_iter: 2", [0, 0.5, 0.5, 0.25]),
        ("stepdecr", "gamma: 0.75 stepsize: 2", [1, 1, 0.25, 0.25, 0]),
        ("smoothstep", "gamma: 0.25 stepsize: 2", [1, 0.5, 0.25, 0.125]),
        ("cosine", "max_iter: 3", [1, 0.75, 0.25]),
        ("cosine", "max_iter: 2 warmup_iter: 2", [0, 0.5]),
        ("multifixed", "stagelr: [0.1, 0.5, 0.2] stageiter: [1, 2, 3]", [0.1, 0.1, 0.5, 0.2, 0.2]),
        ("multifixed", "stagelr: 0.1 stageiter: 9 warmup_iter: 2", [0, 0.5, 0.1]),
    ],
)
def test_rates(policy, settings, expected):
    solver, seen = get_solver(write_solver(settings, 1, policy)), []
    for _ in expected:
        seen.append(solver.lr)
        solver.step(1)
    assert seen == pytest.approx(expected)


def test_in_cysus_fork_min_lr_only_cuts_poly_off():
    set_fork("cysu")
    solver, seen = get_solver(write_solver("power: 1 max_iter: 4 min_lr: 0.4", 1, "poly")), []
    set_fork(None)
    for _ in range(4):
        seen.append(solver.lr)
        solver.step(1)
    assert seen == pytest.approx([1, 0.75, 0.5, 0.4])


def test_cosine_does_not_rise_again():
    solver = get_solver(write_solver("max_iter: 2 min_lr: 0.25", policy="cosine"))
    with pytest.warns(CaffeWarning, match='"cosine" stays at 0.25'):
        solver.step(4)
    assert solver.lr == 0.25


def test_adamw_decays_beside_its_step(device):
    """Its first step is the rate times the gradient's sign, and the weight is 3."""
    solver = get_solver(write_solver('type: "AdamW" momentum: 0.9 weight_decay: 0.1'))
    solver.step(1)
    assert weight(solver.net) == pytest.approx(3 - 0.5 - 0.5 * 0.1 * 3)


PLATEAU = "gamma: 0.5 plateau_winsize: [2, 3] "


def test_plateau_drops_after_each_window_without_a_lower_loss(device):
    """At a rate of 2 the weight swings between 3 and -1, and at 1 it lands on the target."""
    solver, rates = get_solver(write_solver(PLATEAU, 2, "plateau")), []
    for _ in range(12):
        solver.step(1)
        rates.append(solver.lr)
    # The losses are 2, 2, 2 and then 0: the least are those of iterations 0 and 3.
    assert rates == [2, 2, 1, 1, 1, 1, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5]


@pytest.mark.parametrize("form", ["BINARYPROTO", "HDF5"])
@pytest.mark.parametrize("cut", [1, 2, 4, 7])
def test_plateau_resumes_exactly(cut, form):
    def rates(solver):
        seen = []
        solver.add_callback(lambda: seen.append(solver.lr), lambda: None)
        solver.step(12 - solver.iter)
        return seen

    settings = f"{PLATEAU} average_loss: 3 snapshot: 1 snapshot_format: {form}"
    whole = rates(get_solver(write_solver(settings, 2, "plateau")))
    resumed = get_solver("solver.prototxt")
    resumed.restore(f"solver_iter_{cut}.solverstate" + ".h5" * (form == "HDF5"))
    assert rates(resumed) == whole[cut:]
    assert whole == [2] * 3 + [1] * 6 + [0.5] * 3  # the mean falls until iteration 5


def test_plateau_goes_on_from_the_forks_own_state():
    state = b"\x08\x05\x1a\x0c\x2a\x04\0\0\0\0\x3a\x04\x0a\x02\x01\x01"  # iteration 5, a history
    Path("fork.solverstate").write_bytes(state + b"\x2d" + struct.pack("<f", 0.5) + b"\x30\x03")
    solver = get_solver(write_solver(PLATEAU, 2, "plateau"))
    solver.restore("fork.solverstate")
    solver.step(1)
    assert solver.lr == 1  # the loss of 2 is no new least, and the last event was at 3


@pytest.mark.parametrize(
    ("policy", "settings", "problem"),
    [
        ("multifixed", "stagelr: [1, 2] stageiter: 1", "2 stagelr and 1 stageiter"),
        ("plateau", "gamma: 0.5", "needs a plateau_winsize above 0"),
    ],
)
def test_a_schedule_that_is_not_whole(policy, settings, problem):
    with pytest.raises(DefinitionError, match=problem):
        get_solver(write_solver(f"max_iter: 9 {settings}", policy=policy))
