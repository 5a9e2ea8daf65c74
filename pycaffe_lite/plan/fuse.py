"""Finds the Convolution, BatchNorm, Scale, Eltwise, ReLU chains, by pattern."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

from pycaffe_lite import debugging
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.graph.dag import Node, Value
from pycaffe_lite.layers.batch_norm import BatchNorm
from pycaffe_lite.layers.convolution import Convolution
from pycaffe_lite.layers.eltwise import Eltwise
from pycaffe_lite.layers.relu import ReLU
from pycaffe_lite.layers.scale import Scale
from pycaffe_lite.plan.generic import kind_of
from pycaffe_lite.plan.ir import Chain, Op, Plan

_ORDER = ("conv", "norm", "scale", "add", "relu")


def fuse(nodes: list[Node], kept: Set[Value], training: bool) -> tuple[list[Op], list[str]]:
    """Ops in an order in which they can run, and the reason for each refused fusion."""
    ops: dict[int, Op] = {}  # by the index of the last node, which is when all inputs are ready
    notes = []
    for node in nodes:
        role = _role(node)
        if role is None:
            ops[node.index] = Op([node])
            continue
        chain = Chain([])
        for value in sorted(node.inputs, key=lambda value: -value.producer):
            before = ops.get(value.producer)
            if not isinstance(before, Chain) or not _comes_after(before, role):
                continue
            if reason := _obstacle(before, node, role, value in kept, training):
                notes.append(f"{node.name} is not fused with {before.nodes[-1].name}: {reason}")
                continue
            chain = before
            del ops[value.producer]
            break
        chain.nodes.append(node)
        setattr(chain, role, node)
        ops[node.index] = chain
    return list(ops.values()), notes


def absorb_pooling(plan: Plan) -> list[Op]:
    """The plan's ops, with each MAX pooling joined to the chain before it.

    Scaling and ReLU keep or reverse the order of a channel's cells, so the pooling can come first,
    and all the rest works on the smaller map, in both directions.
    """
    ops: dict[int, Op] = {}
    for op in plan.ops:
        node = op.nodes[-1]
        if kind_of(op) == "pool" and node.layer.spec.pooling_param.pool == pb.PoolingParameter.MAX:
            (value,) = node.inputs
            chain = ops.get(value.producer)
            kept = value in plan.outputs or value in plan.gradient_outputs
            if (
                isinstance(chain, Chain)
                and not (chain.add or chain.pool)
                and (chain.slope or 0) >= 0
                and not _obstacle(chain, node, "pool", kept, plan.training)
            ):
                del ops[value.producer]
                op = replace(chain, nodes=[*chain.nodes, node], pool=node)
        ops[node.index] = op
    return list(ops.values())


def _role(node: Node) -> str | None:
    """The node's place in a chain. Types match exactly, since a subclass may compute otherwise."""
    layer, shapes = node.layer, node.bottom_shapes
    if not shapes or len(shapes[0]) != 4 or len(node.outputs) != 1:
        return None
    if type(layer) is Convolution and layer.axis == 1:
        return "conv"
    if type(layer) is BatchNorm:
        return "norm"
    if type(layer) is Scale and len(shapes) == 1:
        per_channel = node.param_shapes[0] == shapes[0][1:2] and layer.first_axis(shapes) == 1
        return "scale" if per_channel else None
    if type(layer) is Eltwise and len(shapes) == 2 and layer.operation == "SUM":
        return "add" if all(coeff == 1 for coeff in layer.coeffs) else None
    return "relu" if type(layer) is ReLU else None


def _comes_after(chain: Chain, role: str) -> bool:
    return not any(getattr(chain, later) for later in _ORDER[_ORDER.index(role) :])


def _obstacle(chain: Chain, node: Node, role: str, kept: bool, training: bool) -> str | None:
    """Every reason why fusion stops."""
    if debugging.disabled("fuse"):
        return "fusion is switched off"
    if kept:
        return "the blob between them is in use"
    if training and chain.runs_backward and not chain.y.has_gradient:
        return "the gradient stops between them"
    if role == "scale" and chain.gamma:
        return "the BatchNorm has its own scale"
    if chain.conv is None:
        return None
    if role == "norm" and node.layer.updates_statistics:
        return "batch statistics need the whole convolution first"
    if role == "relu" and node.layer.spec.relu_param.negative_slope:
        return "a convolution fuses only with a plain ReLU"
    folded = chain.norm or chain.scale or chain.add
    if training and node.runs_backward and (folded or role not in ("relu", "pool")):
        return "folded filters have no backward pass"
    return None
