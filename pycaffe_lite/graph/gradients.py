"""Decides which layers run backward, and which bottoms and params get a gradient."""

from __future__ import annotations

from pycaffe_lite.core.errors import DefinitionError
from pycaffe_lite.graph.dag import Graph, Node, Value


def mark_gradients(graph: Graph) -> None:
    """A layer runs backward if it lies on a path from a learning param to a loss."""
    _mark_below_params(graph)
    _unmark_away_from_losses(graph)
    for node in graph.nodes:
        if graph.force_backward:
            node.needs_backward = True
            node.propagate_down = [_can_propagate(node, i) for i in range(len(node.inputs))]
            node.param_gradients = [not statistic for statistic in node.statistics]
        if not node.runs_backward:
            continue
        reads = node.layer.backward_reads
        for value, propagates in zip(node.inputs, node.propagate_down):
            value.has_gradient = propagates
            value.needed |= "bottom" in reads
        for value in node.outputs:
            value.needed |= "top" in reads


def _can_propagate(node: Node, bottom: int) -> bool:
    return node.layer.differentiable and bottom not in node.layer.label_bottoms


def _mark_below_params(graph: Graph) -> None:
    for node in graph.nodes:
        stated = list(node.layer.spec.propagate_down)
        if stated and len(stated) != len(node.inputs):
            raise DefinitionError(
                node.layer.where.at("propagate_down"),
                f"{len(stated)} propagate_down values for {len(node.inputs)} bottoms; "
                "give one for each, or none",
            )
        learning = [graph.nodes[value.producer].needs_backward for value in node.inputs]
        if any(node.statistics[len(node.layer.spec.param) :]):
            # net.cpp takes a BatchNorm without `lr_mult: 0` for a layer that learns, and
            # batch_norm_layer.cpp then writes its bottom's diff. Scripts can see both.
            learning = [True] * len(learning)
        node.needs_backward = any(learning) or any(node.param_gradients)
        node.propagate_down = [
            wanted and _can_propagate(node, position)
            for position, wanted in enumerate(stated or learning)
        ]


def _unmark_away_from_losses(graph: Graph) -> None:
    under_loss: set[Value] = set()
    cut: set[Value] = set()
    for node in reversed(graph.nodes):
        feeds_loss = any(node.loss_weights) or not under_loss.isdisjoint(node.outputs)
        if feeds_loss:
            under_loss.update(node.inputs)
        if not (feeds_loss and node.needs_backward) or cut.issuperset(node.outputs):
            node.needs_backward = False
            node.propagate_down = [False] * len(node.inputs)
        cut.update(value for value, wanted in zip(node.inputs, node.propagate_down) if not wanted)
