"""The fusions. Each is a pass over a plan's ops, and a backend lists those that it can lower."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import TypeAlias

from pycaffe_lite.core import settings
from pycaffe_lite.core.ops import Add, Conv, Norm, Pool, Relu
from pycaffe_lite.graph.dag import Value
from pycaffe_lite.plan.epilogues import slope_of, uses_batch_statistics
from pycaffe_lite.plan.ir import FusedOp, Plan

Pass: TypeAlias = Callable[[Plan], None]
#: Given an op, its reader and whether that runs backward: whether to join them, or why not.
_Rule: TypeAlias = Callable[[FusedOp, FusedOp, bool], bool | str]

_NO_BACKWARD = "folded filters have no backward pass"


def run_passes(plan: Plan, passes: Iterable[Pass]) -> None:
    for run in passes:
        if not (settings.disabled("fuse") or settings.disabled(run.__name__)):
            run(plan)


def pairwise(rule: _Rule) -> Pass:
    """The pass that appends an op to the one that makes its input, wherever `rule` says so."""

    @functools.wraps(rule)
    def run(plan: Plan) -> None:
        ops: dict[int, FusedOp] = {}  # by their last layer, which is when all inputs are ready
        for op in plan.ops:
            for value in sorted(op.nodes[0].inputs, key=lambda value: -value.producer):
                before = ops.get(value.producer)
                if not (before and (verdict := rule(before, op, plan.runs_backward(op)))):
                    continue
                if reason := _obstacle(plan, before, value) or (verdict is not True and verdict):
                    names = op.nodes[0].name, before.nodes[-1].name
                    plan.notes.append("{} is not fused with {}: {}".format(*names, reason))
                    continue
                op = FusedOp(ops.pop(value.producer).parts + op.parts)
                break
            ops[op.nodes[-1].index] = op
        plan.ops = list(ops.values())

    return run


def _obstacle(plan: Plan, producer: FusedOp, value: Value) -> str | None:
    """What keeps a value in memory, whatever the fusion."""
    assert value.reader is not None
    calls = plan.calls_through(plan.graph.nodes[value.producer])
    if value in plan.outputs or any(value in call.outputs for call in plan.backward):
        return "the blob between them is in use"
    if calls != plan.calls_through(plan.graph.nodes[value.reader]):
        return "a backward call starts or ends between them"
    if plan.runs_backward(producer) and not value.has_gradient:
        return "the gradient stops between them"
    return None


@pairwise
def scale_into_norm(norm: FusedOp, scale: FusedOp, backward: bool) -> bool | str:
    first, second = norm.head, scale.head
    if not (isinstance(first, Norm) and isinstance(second, Norm)) or len(norm.parts) > 1:
        return False
    if not first.statistics or second.statistics:
        return False
    return first.gamma is None or "the BatchNorm has its own scale"


@pairwise
def norm_into_conv(conv: FusedOp, norm: FusedOp, backward: bool) -> bool | str:
    """Stored statistics, gamma and beta are folded into the filters and the bias."""
    if not (isinstance(conv.head, Conv) and isinstance(norm.head, Norm)) or conv.find(Norm):
        return False
    if uses_batch_statistics(norm):
        return "batch statistics need the whole convolution first"
    return not backward or _NO_BACKWARD


@pairwise
def add_into_producer(op: FusedOp, add: FusedOp, backward: bool) -> bool | str:
    if not (isinstance(op.head, Conv | Norm) and isinstance(add.head, Add)) or op.find(Add):
        return False
    return not (backward and op.find(Conv)) or _NO_BACKWARD


@pairwise
def relu_into_producer(op: FusedOp, relu: FusedOp, backward: bool) -> bool | str:
    if not (isinstance(op.head, Conv | Norm | Add) and isinstance(relu.head, Relu)) or op.find(
        Relu
    ):
        return False
    if op.find(Conv) and relu.head.slope:
        return "a convolution fuses only with a plain ReLU"
    return not (backward and _has_folded_filters(op)) or _NO_BACKWARD


@pairwise
def pool_into_producer(op: FusedOp, pool: FusedOp, backward: bool) -> bool | str:
    """Scaling and ReLU keep or reverse the order of a channel's cells, so MAX pooling can come
    first, and all the rest works on the smaller map, in both directions."""
    if not (isinstance(op.head, Conv | Norm | Relu) and isinstance(pool.head, Pool)):
        return False
    if not pool.head.largest or op.find(Add) or op.find(Pool) or (slope_of(op) or 0) < 0:
        return False
    return not (backward and _has_folded_filters(op)) or _NO_BACKWARD


def _has_folded_filters(op: FusedOp) -> bool:
    return bool(op.find(Conv) and (op.find(Norm) or op.find(Add)))
