"""Chooses the layers that a model is made of, and says which of them cannot be exported."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx

from pycaffe_lite.core.arrays import HostArray
from pycaffe_lite.core.errors import DefinitionError, printable
from pycaffe_lite.export.check import Forward, Run, check
from pycaffe_lite.export.onnx.model import (
    MOST_WEIGHT_BYTES,
    build_model,
    obstacle,
    open_session,
    runtime_errors,
    weight_bytes,
)
from pycaffe_lite.export.part import Part, refuse_layers, select_part
from pycaffe_lite.export.sizes import Sizes, find_sizes
from pycaffe_lite.graph.dag import Graph


@dataclass(frozen=True)
class Export:
    """A part of a net that has an ONNX form."""

    part: Part
    sizes: Sizes

    def model(self) -> onnx.ModelProto:
        return build_model(self.part, self.sizes)

    def check(self, forward: Forward) -> float:
        """As `check.check`, in ONNX Runtime."""

        def convert(part: Part) -> Run:
            model = build_model(part, self.sizes)
            onnx.checker.check_model(model)
            session = open_session(model, part.graph.where)

            def run(given: Mapping[str, HostArray]) -> dict[str, HostArray]:
                with runtime_errors(part.graph.where):
                    return dict(zip(part.outputs, session.run(list(part.outputs), given)))

            return run

        return check(self.part, self.sizes, forward, convert, "ONNX Runtime")


def plan_export(graph: Graph, blob_names: Sequence[str] = (), free_size: bool = False) -> Export:
    """Raises if a layer that these blobs need has no ONNX form."""
    part = select_part(graph, blob_names)
    refuse_obstacles(part)
    return Export(part, find_sizes(part, free_size, functools.partial(obstacle, graph)))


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
