"""Chooses the layers that a model is made of, and says which of them cannot be exported."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx

from pycaffe_lite.core.errors import DefinitionError, ShapeError, printable, warn
from pycaffe_lite.export.onnx.batch import Batch, fixed_batch, free_batch, with_free_size
from pycaffe_lite.export.onnx.model import MOST_WEIGHT_BYTES, build_model, obstacle, weight_bytes
from pycaffe_lite.graph.dag import Graph, Value
from pycaffe_lite.graph.part import Part, refuse_layers, select_part
from pycaffe_lite.layers.python import PythonLayer


@dataclass(frozen=True)
class Export(Part):
    batch: Batch

    def model(self, **extra_outputs: Value) -> onnx.ModelProto:
        outputs = self.outputs | extra_outputs
        return build_model(self.graph, self.nodes, self.inputs, outputs, self.batch)


def plan_export(graph: Graph, blob_names: Sequence[str] = (), free_size: bool = False) -> Export:
    """Raises if a layer that these blobs need has no ONNX form."""
    part = select_part(graph, blob_names)
    refuse_obstacles(part)
    nodes, inputs = part.nodes, [*part.inputs.values()]
    for layer in (node.layer for node in nodes):
        if isinstance(layer, PythonLayer):
            warn(layer.where, "the model has our built-in layer, and not this module's code")
    batch = _freed(part, "batch size is", lambda: free_batch(graph, nodes, inputs)) or fixed_batch(
        graph, nodes, inputs
    )
    if free_size:
        batch = _freed(part, "height and width are", lambda: with_free_size(part, batch)) or batch
    return Export(graph, nodes, part.inputs, part.outputs, batch)


def refuse_obstacles(part: Part) -> None:
    graph, nodes, inputs, outputs = part.graph, part.nodes, part.inputs, part.outputs
    refuse_layers(graph, {node: reason for node in nodes if (reason := obstacle(graph, node))})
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


def _freed(part: Part, what: str, attempt: Callable[[], Batch]) -> Batch | None:
    """Warns of the layer that does not allow it, if one does not."""
    try:
        batch = attempt()
        for node in part.nodes:
            if reason := obstacle(part.graph, node, batch):
                raise ShapeError(node.layer.where, reason)
    except ShapeError as error:
        warn(error.where, f"the model's {what} fixed, since at another size {error.problem}")
        return None
    return batch
