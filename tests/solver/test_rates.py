"""Warm-up and `min_lr`, worked by hand from the forks' formulas."""

import pytest

from pycaffe_lite import CaffeWarning, get_solver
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
        ("cosine", "max_iter: 3", [1, 0.75, 0.25]),
        ("cosine", "max_iter: 2 warmup_iter: 2", [0, 0.5]),
    ],
)
def test_rates(policy, settings, expected):
    solver, seen = get_solver(write_solver(settings, 1, policy)), []
    for _ in expected:
        seen.append(solver.lr)
        solver.step(1)
    assert seen == pytest.approx(expected)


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
