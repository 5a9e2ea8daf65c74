"""Learning rate policies, and the warm-up before them."""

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


def _cosine(p: pb.SolverParameter, t: int, k: int) -> float:
    """Half a wave, from the end of the warm-up to `max_iter`."""
    start = warm_up_length(p)
    return (1 + math.cos(math.pi * min((t - start) / max(p.max_iter - start, 1), 1))) / 2


def warm_up_length(p: pb.SolverParameter) -> int:
    return max(p.warmup_iter, p.rampup_interval)


#: The factor on `base_lr` at iteration t, after k steps of the schedule.
POLICIES: dict[str, Callable[[pb.SolverParameter, int, int], float]] = {
    "fixed": lambda p, t, k: 1.0,
    "step": lambda p, t, k: p.gamma**k,
    "multistep": lambda p, t, k: p.gamma**k,
    "exp": lambda p, t, k: p.gamma**t,
    "inv": _inv,
    "poly": _poly,
    "sigmoid": _sigmoid,
    "cosine": _cosine,
    "plateau": lambda p, t, k: p.gamma**k,
    "stepdecr": lambda p, t, k: max(1 - p.gamma * k, 0),
    "smoothstep": lambda p, t, k: p.gamma ** (t / p.stepsize),
}
#: The policies that divide by `stepsize`.
STEPPED_POLICIES = ("step", "stepdecr", "smoothstep")
#: Every `lr_policy`. That of "multifixed" has no `base_lr`.
POLICY_NAMES = (*POLICIES, "multifixed")
#: The policies that fall from `base_lr` to `min_lr`, which they reach at `max_iter`.
ENDING_POLICIES = ("poly", "cosine")


def schedule_fault(param: pb.SolverParameter) -> tuple[str, str] | None:
    """The field of the warm-up or of the run's end that cannot be used, and why."""
    for field in ("min_lr", "warmup_iter", "warmup_start_lr", "rampup_interval", "rampup_lr"):
        if not 0 <= (value := getattr(param, field)) < math.inf:
            return field, f"{field} is {value:g}; give a finite number, 0 or more"
    if param.warmup_iter and param.rampup_interval:
        return "rampup_interval", "warmup_iter and rampup_interval are two warm-ups; keep one"
    if param.lr_policy == "multifixed":
        if not len(param.stagelr) == len(param.stageiter) > 0:
            counts = f"{len(param.stagelr)} stagelr and {len(param.stageiter)} stageiter"
            return "lr_policy", f'there are {counts}; "multifixed" needs one of each for each stage'
        if not all(map(math.isfinite, param.stagelr)):
            return "stagelr", "each stagelr must be a finite number"
    if param.lr_policy == "plateau" and min(param.plateau_winsize, default=0) < 1:
        return "lr_policy", '"plateau" needs a plateau_winsize above 0 for each drop of the rate'
    if param.lr_policy in ENDING_POLICIES:
        if param.max_iter <= 0:
            return "lr_policy", f'lr_policy "{param.lr_policy}" needs a max_iter above 0'
        if param.min_lr > max(param.base_lr, 0):
            return "min_lr", f"min_lr is {param.min_lr:g}; it cannot be above base_lr"
    return None


def schedule_step(param: pb.SolverParameter, iteration: int, before: int) -> int:
    """The schedule's counter for `iteration`, given its value for the one before.

    `multistep` moves by at most one, so a repeated `stepvalue` acts an iteration late.
    """
    policy = param.lr_policy
    if iteration < warm_up_length(param):
        return before
    if policy in ("step", "stepdecr"):
        return iteration // param.stepsize
    if policy == "multistep" and before < len(param.stepvalue):
        return before + (iteration >= param.stepvalue[before])
    return before


def learning_rate(param: pb.SolverParameter, iteration: int, step: int, fork: str = "") -> float:
    """`warmup_iter` is as in Intel's Caffe, and `rampup_interval` and `min_lr` as in NVCaffe."""
    if iteration < param.warmup_iter:
        start, share = param.warmup_start_lr, iteration / param.warmup_iter
        return start + (param.base_lr - start) * share
    if iteration < param.rampup_interval:
        start, share = param.rampup_lr, (iteration / param.rampup_interval) ** 2
    elif param.lr_policy == "multifixed":
        stages = (rate for rate, last in zip(param.stagelr, param.stageiter) if iteration <= last)
        start, share = next(stages, param.stagelr[-1]), 0
    else:
        only_cuts_off = fork == "cysu" and param.lr_policy == "poly"  # as in its solver.cpp
        start = param.min_lr if param.lr_policy in ENDING_POLICIES and not only_cuts_off else 0
        try:
            share = POLICIES[param.lr_policy](param, iteration, step)
        except (OverflowError, ZeroDivisionError):  # a gamma above 1, or a negative power
            return math.inf
    rate = start + (param.base_lr - start) * share
    return max(rate, param.min_lr) if param.min_lr else rate
