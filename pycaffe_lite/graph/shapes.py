"""Gives a node's tops and state the shapes that its bottoms call for."""

from __future__ import annotations

from pycaffe_lite.core.blob import Blob, BlobVec, check_shape
from pycaffe_lite.core.errors import ShapeError, printable
from pycaffe_lite.graph.dag import Graph, Node, Value
from pycaffe_lite.layers.base import HostLayer, SourceLayer


def blobs_of(graph: Graph, values: list[Value]) -> BlobVec:
    return BlobVec(graph.blobs[value.blob] for value in values)


def reshape(graph: Graph, node: Node) -> None:
    layer = node.layer
    bottoms, tops = blobs_of(graph, node.inputs), blobs_of(graph, node.outputs)
    shapes = [blob.storage.shape for blob in bottoms]
    if isinstance(layer, HostLayer):
        layer.reshape_blobs(bottoms, tops)
    elif not isinstance(layer, SourceLayer):
        _check_params(node)
        if shapes != node.bottom_shapes or not node.top_shapes:
            infer_shapes(node, shapes)
        _reshape_state(graph, node)
        for value, blob, shape in zip(node.outputs, tops, node.top_shapes):
            if value.root != value.blob:
                blob.storage.share_data(bottoms[0].storage)
            blob.storage.resize(shape)
        return
    node.bottom_shapes, node.top_shapes = shapes, [blob.storage.shape for blob in tops]


def infer_shapes(node: Node, bottoms: list[tuple[int, ...]]) -> None:
    where = node.layer.where
    tops = [tuple(map(int, shape)) for shape in node.layer.infer_shapes(bottoms)]
    if len(tops) < len(node.outputs):
        raise ShapeError(
            where, f"infer_shapes gave {len(tops)} shapes for {len(node.outputs)} tops"
        )
    for position, (name, shape) in enumerate(zip(node.tops, tops)):
        top = f'top "{printable(name)}"'
        check_shape(shape, where, top)
        if node.is_in_place(position) and shape != bottoms[position]:
            raise ShapeError(
                where.at("top"),
                f"{top} cannot change from {bottoms[position]} to {shape} in place; "
                "give it another name",
            )
    node.bottom_shapes, node.top_shapes = bottoms, tops[: len(node.outputs)]


def _check_params(node: Node) -> None:
    shapes = [blob.storage.shape for blob in node.layer.blobs]
    if shapes != node.param_shapes:
        raise ShapeError(
            node.layer.where,
            f"its params were reshaped to {shapes}, but it needs {node.param_shapes}; reshape "
            "them back, or change the prototxt and copy the weights into a new net",
        )


def _reshape_state(graph: Graph, node: Node) -> None:
    """State starts at zero, and again when it outgrows its buffer, as any blob does."""
    for position, shape in enumerate(node.layer.state_shapes(node.bottom_shapes)):
        if position == len(node.state) - node.layer.random:
            node.state.insert(position, Blob(shape))
            node.state[position].storage.join(graph.revision, graph.mutex)
        node.state[position].storage.resize(shape)
