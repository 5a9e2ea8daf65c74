"""Learning rate policies."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from pycaffe_lite.formats import caffe_pb2 as pb


def _single(value: float) -> float:
    """Rounds where Caffe does, so that the six digits in a log are the same."""
    return float(np.float32(value))


def _inv(p: pb.SolverParameter, t: int, k: int) -> float:
    return _single(1 + _single(p.gamma * t)) ** -p.power


def _poly(p: pb.SolverParameter, t: int, k: int) -> float:
    # Past max_iter, Caffe's rate is negative or NaN.
    return max(_single(1 - _single(t / p.max_iter)), 0.0) ** p.power


def _sigmoid(p: pb.SolverParameter, t: int, k: int) -> float:
    return 1 / (1 + math.exp(min(-p.gamma * (t - p.stepsize), 700)))


#: The factor on `base_lr` at iteration t, after k steps of the schedule.
POLICIES: dict[str, Callable[[pb.SolverParameter, int, int], float]] = {
    "fixed": lambda p, t, k: 1.0,
    "step": lambda p, t, k: p.gamma**k,
    "multistep": lambda p, t, k: p.gamma**k,
    "exp": lambda p, t, k: p.gamma**t,
    "inv": _inv,
    "poly": _poly,
    "sigmoid": _sigmoid,
}


def schedule_step(param: pb.SolverParameter, iteration: int, before: int) -> int:
    """The schedule's counter for `iteration`, given its value for the one before.

    `multistep` moves by at most one, so a repeated `stepvalue` acts an iteration late.
    """
    policy = param.lr_policy
    if policy == "step":
        return iteration // param.stepsize
    if policy == "multistep" and before < len(param.stepvalue):
        return before + (iteration >= param.stepvalue[before])
    return before


def learning_rate(param: pb.SolverParameter, iteration: int, step: int) -> float:
    try:
        return param.base_lr * POLICIES[param.lr_policy](param, iteration, step)
    except (OverflowError, ZeroDivisionError):  # a gamma above 1, or a negative power
        return math.inf
