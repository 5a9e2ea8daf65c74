"""Checks a solver's settings: when it loads, and again whenever the user may have changed them."""

from __future__ import annotations

import math

from pycaffe_lite.core.errors import DefinitionError, suggestion
from pycaffe_lite.core.updates import RULES, Settings
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.definitions import SolverFile
from pycaffe_lite.solver.rates import POLICY_NAMES, STEPPED_POLICIES, schedule_fault

#: The numbers that only some rate policies and rules read, and which those are.
_READ_BY = {
    "gamma": (*STEPPED_POLICIES, "multistep", "exp", "inv", "sigmoid", "plateau"),
    "power": ("inv", "poly"),
    "momentum2": ("Adam", "AdamW"),
    "delta": ("AdaGrad", "RMSProp", "AdaDelta", "Adam", "AdamW"),
}


class SettingsCheck:
    """Checks when it is made, and at each call. A solver's class may choose `rule` over `type`.

    A solver without a `max_iter` may only score, so its update's settings wait for the first call.
    """

    def __init__(self, file: SolverFile, rule: str) -> None:
        self._file, self._rule = file, rule
        self._fixed = _fixed_settings(file.message)
        self(for_update=file.message.max_iter > 0)

    def __call__(self, for_update: bool = True) -> None:
        param = self._file.message
        fault = _general_fault(param) or _rule_fault(param, self._rule)
        if for_update:
            fault = fault or _update_fault(param, self._rule) or _policy_fault(param)
        if fault:
            field, problem = fault
            raise DefinitionError(self._file.where.at(field), problem)
        if (fixed := _fixed_settings(param)) != self._fixed:
            name = next(name for name in fixed if fixed[name] != self._fixed[name])
            raise DefinitionError(
                None, f"{name} cannot change once the solver is built; make a new solver"
            )


def _fixed_settings(param: pb.SolverParameter) -> dict[str, object]:
    """The settings that only count while the solver is being built."""
    return {
        "type": param.type,
        "net": param.net,
        "train_net": param.train_net,
        "random_seed": param.random_seed,
        "the number of weights": len(param.weights),
        "the number of test_net": len(param.test_net),
        "the number of test_iter": len(param.test_iter),
    }


def update_settings(param: pb.SolverParameter, rate: float, iteration: int) -> Settings:
    return Settings(
        rate=rate,
        momentum=param.momentum,
        momentum2=param.momentum2,
        rms_decay=param.rms_decay,
        delta=param.delta,
        weight_decay=param.weight_decay,
        l1=param.regularization_type == "L1",
        clip=param.clip_gradients,
        iter_size=param.iter_size,
        iteration=iteration,
    )


def _general_fault(param: pb.SolverParameter) -> tuple[str, str] | None:
    if param.average_loss < 1:
        return "average_loss", f"average_loss is {param.average_loss}; it must be at least 1"
    if param.test_iter and param.test_interval <= 0:
        return "test_iter", (
            "test_iter needs a test_interval above 0, the number of iterations between tests"
        )
    return None


def _update_fault(param: pb.SolverParameter, rule: str) -> tuple[str, str] | None:
    read = [name for name, by in _READ_BY.items() if param.lr_policy in by or rule in by]
    for field in ("base_lr", "momentum", "weight_decay", *read):
        if not math.isfinite(getattr(param, field)):
            return field, f"{field} is {getattr(param, field)}; give a finite number"
    if param.iter_size < 1:
        return "iter_size", f"iter_size is {param.iter_size}; it must be at least 1"
    momenta = ("momentum", "momentum2")
    for field in {"RMSProp": ("rms_decay",), "Adam": momenta, "AdamW": momenta}.get(rule, ()):
        if not 0 <= getattr(param, field) < 1:
            return field, f"{field} is {getattr(param, field):g}; {rule} needs 0 <= {field} < 1"
    if param.weight_decay and param.regularization_type not in ("L1", "L2"):
        return "regularization_type", (
            f'regularization_type is {param.regularization_type!r}; use "L1" or "L2"'
        )
    return None


def _policy_fault(param: pb.SolverParameter) -> tuple[str, str] | None:
    policy = param.lr_policy
    if policy not in POLICY_NAMES:
        found = f"unknown lr_policy {policy!r}" if policy else "lr_policy is missing"
        choices = ", ".join(POLICY_NAMES)
        return "lr_policy", f"{found}; the policies are {choices}{suggestion(policy, POLICY_NAMES)}"
    if policy in STEPPED_POLICIES and param.stepsize <= 0:
        return "lr_policy", f'lr_policy "{policy}" needs a stepsize above 0'
    # A negative gamma is how Caffe 1.0 makes "sigmoid" fall.
    if param.gamma < 0 and policy in (*STEPPED_POLICIES, "multistep", "exp", "inv", "plateau"):
        return "gamma", f'gamma is {param.gamma:g}; lr_policy "{policy}" needs 0 or more'
    return schedule_fault(param)


def _rule_fault(param: pb.SolverParameter, rule: str) -> tuple[str, str] | None:
    if rule not in RULES:
        choices = ", ".join(RULES)
        return "type", f"unknown type {rule!r}; the solvers are {choices}{suggestion(rule, RULES)}"
    if rule in ("AdaGrad", "RMSProp") and param.momentum:
        return "momentum", f"momentum is {param.momentum:g}, but {rule} has none; remove it"
    return None
