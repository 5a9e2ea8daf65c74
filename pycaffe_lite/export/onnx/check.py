"""Compares a model, run by ONNX Runtime, with our own forward pass."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np
import onnx

from pycaffe_lite.core.arrays import HostArray
from pycaffe_lite.core.errors import DefinitionError, printable
from pycaffe_lite.export.onnx.batch import readers
from pycaffe_lite.export.onnx.export import Export
from pycaffe_lite.export.onnx.model import open_session, runtime_errors
from pycaffe_lite.export.onnx.registry import converter_of
from pycaffe_lite.graph.dag import Node, Value
from pycaffe_lite.layers.forks.roi_pooling import RegionLayer

#: Of each blob's largest value, as for a whole net against real Caffe.
TOLERANCE = 1e-3


def check(export: Export, run_layer: Callable[[Node], object]) -> float:
    """Returns the largest difference, or raises. It leaves the net at another batch size.

    The input is random, and its sizes are not the prototxt's where the model's are free. Before a
    layer that would blow a rounding error up, such as an ArgMax, the two sides are compared, and
    ours goes on from the model's values.
    """
    watched = {value for node in export.nodes if _decides(node) for value in node.inputs}
    watched -= {*export.inputs.values(), *export.outputs.values()}
    extra = {f"\ncheck {i}": value for i, value in enumerate(watched)}
    model = export.model(**extra)
    onnx.checker.check_model(model)
    session, ends = open_session(model, export.graph.where), export.outputs | extra
    del model

    def attempt(seed: int) -> float:
        given = {name: _draw(export, value, seed) for name, value in export.inputs.items()}
        with runtime_errors(export.graph.where):
            theirs = dict(zip(ends.values(), session.run(list(ends), given)))
        return _follow(export, run_layer, given, theirs)

    converters = (converter_of(node.layer) for node in export.nodes)
    try:
        return attempt(0)
    except DefinitionError:
        # Rounding may put the overlap of two boxes on either side of the threshold, though rarely.
        if not any(c and c.counted_axis is not None for c in converters):
            raise
    return attempt(1)


def _follow(
    export: Export,
    run_layer: Callable[[Node], object],
    given: Mapping[str, HostArray],
    theirs: Mapping[Value, HostArray],
) -> float:
    graph = export.graph
    for name, value in export.inputs.items():
        graph.blobs[value.blob].storage.resize(given[name].shape)
        graph.blobs[value.blob].storage.store(given[name])
    largest = 0.0
    for node in export.nodes:
        run_layer(node)
        for value in node.outputs:
            if value in theirs:
                blob = graph.blobs[value.blob]
                largest = max(largest, _compare(node, value, blob.storage.peek(), theirs[value]))
                blob.storage.store(theirs[value])
    return largest


def _decides(node: Node) -> bool:
    converter = converter_of(node.layer)
    return converter is not None and converter.decides(node.layer)


def _draw(export: Export, value: Value, seed: int) -> HostArray:
    shape = export.batch.images.get(value) or export.batch.other_shapes[value]
    rng = np.random.default_rng([value.blob, seed])
    for node, bottom in readers(export.graph, value):
        if bottom == 1 and isinstance(node.layer, RegionLayer):  # in the first image
            corners = np.sort(rng.uniform(-10, 200, (shape[0], 2, 2)), axis=1).reshape(-1, 4)
            return np.resize(np.insert(corners, 0, 0, axis=1), shape).astype(np.float32)
        if bottom == 2 and node.layer.type in ("Proposal", "Python"):  # im_info
            return np.resize(np.array([300, 400, 1, 1], np.float32), shape)
        if bottom in node.layer.label_bottoms:
            return rng.integers(2, size=shape).astype(np.float32)
    return np.asarray(rng.standard_normal(shape), np.float32)


def _compare(node: Node, value: Value, ours: HostArray, theirs: HostArray) -> float:
    if ours.shape != theirs.shape:
        found = f"has shape {theirs.shape} in place of {ours.shape}"
    elif ((finite := np.isfinite(ours)) != np.isfinite(theirs)).any():
        found = "is finite on one side only"
    else:
        scale = max(float(np.abs(ours[finite]).max(initial=0)), 1e-30)
        difference = float(np.abs(ours[finite] - theirs[finite]).max(initial=0)) / scale
        if difference <= TOLERANCE:
            return difference
        found = f"differs by {difference:.2g} of its largest value, beyond {TOLERANCE:g}"
    raise DefinitionError(
        node.layer.where,
        f'ONNX Runtime does not give our values: "{printable(value.name)}" {found}. Nothing was '
        "written; -outputs with earlier blobs finds where the two part",
    )
