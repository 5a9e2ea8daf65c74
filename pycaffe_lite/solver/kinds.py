"""A class for each update rule. Below, g is the gradient with decay, and a the rate."""

from __future__ import annotations

from pycaffe_lite.formats.definitions import read_solver
from pycaffe_lite.solver.solver import Solver, SolverSource


class SGDSolver(Solver):
    """h = momentum * h + a * g; w -= h."""

    _class_rule = "SGD"


class NesterovSolver(SGDSolver):
    """h' = momentum * h + a * g; w -= (1 + momentum) * h' - momentum * h."""

    _class_rule = "Nesterov"


class AdaGradSolver(SGDSolver):
    """h += g^2; w -= a * g / (sqrt(h) + delta)."""

    _class_rule = "AdaGrad"


class RMSPropSolver(SGDSolver):
    """h = rms_decay * h + (1 - rms_decay) * g^2; w -= a * g / (sqrt(h) + delta)."""

    _class_rule = "RMSProp"


class AdaDeltaSolver(SGDSolver):
    """z = g * sqrt((v + delta) / (h + delta)); w -= a * z. h and v are means of g^2 and z^2."""

    _class_rule = "AdaDelta"


class AdamSolver(SGDSolver):
    """w -= a * correction * h / (sqrt(v) + delta). h and v are means of g and g^2."""

    _class_rule = "Adam"


class AdamWSolver(SGDSolver):
    """PyTorch's AdamW: Adam on g without the decay, and w -= a * weight_decay * w beside it."""

    _class_rule = "AdamW"


_CLASSES: dict[str, type[Solver]] = {
    "SGD": SGDSolver,
    "Nesterov": NesterovSolver,
    "AdaGrad": AdaGradSolver,
    "RMSProp": RMSPropSolver,
    "AdaDelta": AdaDeltaSolver,
    "Adam": AdamSolver,
    "AdamW": AdamWSolver,
}


def get_solver(source: SolverSource) -> Solver:
    """A solver of the class that the file's `type` names."""
    file = read_solver(source)
    return _CLASSES.get(file.message.type, Solver)(file)  # Solver reports an unknown type
