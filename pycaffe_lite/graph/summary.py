"""Each layer's output shape, parameters and multiplications, and the memory that a net needs."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from pycaffe_lite.core.arrays import Shape
from pycaffe_lite.core.errors import printable
from pycaffe_lite.graph.dag import Graph

_RECURRENT = ("LSTM", "RNN")
_UNKNOWN_NOTE = (
    "The totals leave out the layers marked ?, whose shapes depend on a Python layer, or on one "
    "that is not supported."
)


@dataclass
class LayerSummary:
    name: str
    type: str
    #: None, all three, for a Python layer or one that we lack, and the layers that depend on it.
    top_shapes: list[Shape] | None = None
    params: int | None = None
    multiplications: int | None = None


@dataclass
class Summary:
    """Its fields are those of the JSON."""

    name: str
    batch: int
    layers: list[LayerSummary]
    #: Shared blobs count once here. BatchNorm's statistics are params, but not trainable.
    params: int
    trainable_params: int
    multiplications: int
    #: With every blob kept for the whole batch, in fp32. A planned pass reuses buffers.
    weight_bytes: int
    blob_bytes: int
    inference_bytes: int
    #: Adds every blob's gradient, and for each weight a gradient and SGD's history.
    training_bytes: int


def summarize(graph: Graph) -> Summary:
    batch = _batch_size(graph)
    layers = [
        LayerSummary(
            node.name,
            node.layer.type,
            node.top_shapes,
            sum(blob.count for blob in node.layer.blobs),
            node.layer.multiplications(node.bottom_shapes, node.top_shapes) // batch,
        )
        if node.is_set_up
        else LayerSummary(node.name, node.layer.type)
        for node in graph.nodes
    ]
    params = sum(entry.blob.count for entry in graph.learnables)
    values = [value for node in graph.nodes if node.is_set_up for value in node.outputs]
    owners = {value.root for value in values}
    weight_bytes, blob_bytes = 4 * params, 4 * sum(graph.blobs[index].count for index in owners)
    diff_bytes = 4 * sum(graph.blobs[index].count for index in {value.blob for value in values})
    return Summary(
        name=graph.name,
        batch=batch,
        layers=layers,
        params=params,
        trainable_params=sum(entry.blob.count for entry in graph.learnables if entry.lr_mult),
        multiplications=sum(layer.multiplications or 0 for layer in layers),
        weight_bytes=weight_bytes,
        blob_bytes=blob_bytes,
        inference_bytes=weight_bytes + blob_bytes,
        training_bytes=3 * weight_bytes + blob_bytes + diff_bytes,
    )


def _batch_size(graph: Graph) -> int:
    """The first axis of the largest input, or its second if it is a (time, batch) sequence."""
    inputs = [shape for node in graph.nodes if not node.inputs for shape in node.top_shapes]
    shape = max(inputs, key=len, default=())
    recurrent = [node for node in graph.nodes if node.is_set_up and node.layer.type in _RECURRENT]
    sequences = [node.bottom_shapes[1] for node in recurrent]
    axis = int(shape[:2] in sequences)
    return max(shape[axis], 1) if len(shape) > axis else 1


def table(summary: Summary) -> str:
    rows: list[tuple[str, ...]] = [("Layer", "Type", "Output", "Parameters", "Multiplications")]
    for layer in summary.layers:
        if layer.type != "Split":
            counts = (
                f"{count:,}" if count else "" for count in (layer.params, layer.multiplications)
            )
            rows.append((printable(layer.name), printable(layer.type), _shapes(layer), *counts))
    rows.append(("Total", "", "", f"{summary.params:,}", f"{summary.multiplications:,}"))
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<<>>", widths))
        for row in rows
    ]
    rule = "-" * len(lines[0])
    unknown = any(layer.top_shapes is None for layer in summary.layers)
    return "\n".join(
        [
            *([printable(summary.name), ""] if summary.name else []),
            lines[0],
            rule,
            *(line.rstrip() for line in lines[1:-1]),
            rule,
            lines[-1],
            "",
            f"Multiplications are for one image. {summary.trainable_params:,} parameters are "
            "trainable.",
            f"Memory at batch {summary.batch} with every blob kept: "
            f"{_size(summary.weight_bytes)} of weights + {_size(summary.blob_bytes)} of blobs = "
            f"{_size(summary.inference_bytes)}; {_size(summary.training_bytes)} to train with SGD.",
            *([_UNKNOWN_NOTE] if unknown else []),
        ]
    )


def _shapes(layer: LayerSummary) -> str:
    """`64x1x28x28, 64`, with a run of equal shapes given once."""
    if layer.top_shapes is None:
        return "?"
    parts = []
    for shape, run in itertools.groupby(layer.top_shapes):
        count = len(list(run))
        parts.append(("x".join(map(str, shape)) or "scalar") + (f" ({count} tops)" * (count > 1)))
    return ", ".join(parts)


def _size(count: int) -> str:
    for unit, power in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >> power:
            return f"{count / 2**power:.1f} {unit}"
    return f"{count} B"
