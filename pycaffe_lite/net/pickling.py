"""What a pickled or copied net keeps: its definition, params, inputs and recurrent state."""

from __future__ import annotations

from typing import Any

from pycaffe_lite.blob import Blob
from pycaffe_lite.graph.dag import Graph


def _lasting_blobs(graph: Graph) -> list[Blob]:
    inputs = [graph.blobs[index] for index in graph.inputs]
    return inputs + [blob for node in graph.nodes for blob in node.own_blobs]


def pack_blobs(graph: Graph) -> list[tuple[Any, Any]]:
    return [
        (blob._peek().copy(), None if blob._diff.blank else blob._peek(diff=True).copy())
        for blob in _lasting_blobs(graph)
    ]


def unpack_blobs(graph: Graph, packed: list[tuple[Any, Any]], inputs_only: bool) -> None:
    """State takes its shape from the inputs, so these are restored, and the net reshaped, first."""
    blobs = _lasting_blobs(graph)[: len(graph.inputs) if inputs_only else None]
    for blob, (data, diff) in zip(blobs, packed):
        blob._resize(data.shape)
        blob._store(data)
        if diff is not None:
            blob._store(diff, diff=True)
