"""Chooses the layers that a model is made of, and says which of them cannot be exported."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import onnx

from pycaffe_lite.core.errors import DefinitionError, ShapeError, printable, suggestion, warn
from pycaffe_lite.graph.dag import Graph, Node, Value
from pycaffe_lite.layers.base import SourceLayer
from pycaffe_lite.onnx_export.batch import Batch, fixed_batch, free_batch
from pycaffe_lite.onnx_export.model import MOST_WEIGHT_BYTES, build_model, obstacle, weight_bytes
from pycaffe_lite.onnx_export.registry import converter_of


@dataclass(frozen=True)
class Export:
    """The part of a graph that a model computes."""

    graph: Graph
    nodes: list[Node]
    inputs: dict[str, Value]
    outputs: dict[str, Value]
    batch: Batch

    def model(self, **extra_outputs: Value) -> onnx.ModelProto:
        outputs = self.outputs | extra_outputs
        return build_model(self.graph, self.nodes, self.inputs, outputs, self.batch)


def plan_export(graph: Graph, blob_names: Sequence[str] = ()) -> Export:
    """The layers that these blobs need, or that the net's outputs need. Raises if one has no form.

    The tops of data layers become inputs.
    """
    outputs = _named_values(graph, blob_names or _output_names(graph))
    if not outputs:
        raise DefinitionError(graph.where, "the net has no outputs; name some with -outputs")
    nodes, needed = [], set(outputs.values())
    for node in reversed(graph.nodes):
        if needed.intersection(node.outputs) and not _is_input(graph, node):
            nodes.append(node)
            needed.update(node.inputs)
    nodes.reverse()
    inputs = {
        value.name: value
        for node in graph.nodes
        for value in node.outputs
        if _is_input(graph, node)
        and (value in needed or (value.blob in graph.inputs and not blob_names))
    }
    _refuse_obstacles(graph, nodes)
    if (size := weight_bytes(nodes)) > MOST_WEIGHT_BYTES:
        raise DefinitionError(
            graph.where,
            f"the weights take {size:,} bytes, and an ONNX file holds 2 GiB; export a part of the "
            "net with -outputs",
        )
    if nameless := (inputs | outputs).get(""):
        raise DefinitionError(
            graph.nodes[nameless.producer].layer.where.at("top"),
            "ONNX needs a name for each input and output; give this top one",
        )
    for name in inputs.keys() & outputs.keys():
        if outputs[name] is not inputs[name]:
            raise DefinitionError(
                graph.nodes[outputs[name].producer].layer.where.at("top"),
                f'"{printable(name)}" is both an input and, changed in place, an output, which '
                "ONNX cannot tell apart; give this top another name",
            )
    return Export(graph, nodes, inputs, outputs, _choose_batch(graph, nodes, [*inputs.values()]))


def _is_input(graph: Graph, node: Node) -> bool:
    """Beside an Input layer, DummyData is there to make constants."""
    return isinstance(node.layer, SourceLayer) and not (graph.inputs and converter_of(node.layer))


def _output_names(graph: Graph) -> list[str]:
    """Without the tops of data layers that nothing reads, such as MemoryData's labels."""
    idle = {
        value.blob
        for node in graph.nodes
        if _is_input(graph, node)
        for value in node.outputs
        if value.reader is None and value.blob not in graph.inputs
    }
    return [graph.blob_names[index] for index in graph.outputs if index not in idle]


def _named_values(graph: Graph, names: Sequence[str]) -> dict[str, Value]:
    last = {value.name: value for node in graph.nodes for value in node.outputs}
    for name in names:
        if name not in last:
            problem = f'the net has no blob "{printable(name)}"{suggestion(name, last)}'
            raise DefinitionError(graph.where, problem)
    return {name: last[name] for name in names}


def _refuse_obstacles(graph: Graph, nodes: Sequence[Node]) -> None:
    reasons = {node: reason for node in nodes if (reason := obstacle(graph, node))}
    if not reasons:
        return
    lines = [f"  {node.layer.where}: {reason}" for node, reason in reasons.items()]
    advice = "Nothing was written. Export a deploy file without them"
    first = next(iter(reasons))
    if first.inputs and first.layer.spec.bottom:
        value = first.inputs[0]
        while (maker := graph.nodes[value.producer]).layer.type == "Split":
            value = maker.inputs[0]
        advice += f", or stop before them, as with -outputs {printable(value.name)}"
    raise DefinitionError(
        graph.where, "\n".join(["these layers cannot be exported:", *lines, f"{advice}."])
    )


def _choose_batch(graph: Graph, nodes: Sequence[Node], inputs: Sequence[Value]) -> Batch:
    try:
        batch = free_batch(graph, nodes, inputs)
        for node in nodes:
            if reason := obstacle(graph, node, batch):
                raise ShapeError(node.layer.where, reason)
    except ShapeError as error:
        warn(error.where, f"the model's batch size is fixed, since at another {error.problem}")
        return fixed_batch(graph, nodes, inputs)
    return batch
