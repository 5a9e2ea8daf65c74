"""Checks an imported net against ONNX Runtime, and finds out which of its sizes are free."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from pycaffe_lite.convert.onnx_file import MOST_VALUES, OnnxFile, Session
from pycaffe_lite.convert.to_caffe import ONE_BATCH_SIZE, load_deployment
from pycaffe_lite.core.arrays import HostArray, Shape
from pycaffe_lite.core.errors import DefinitionError
from pycaffe_lite.export.caffe.draft import Deployment
from pycaffe_lite.export.check import Run, check
from pycaffe_lite.export.part import Part, select_part
from pycaffe_lite.export.sizes import Sizes
from pycaffe_lite.graph.dag import Value

#: Added to a free height and width. Few nets refuse it, and it changes all their maps.
_GROWTH = 64


def check_import(
    file: OnnxFile,
    deployment: Deployment,
    inputs: Mapping[str, Shape],
    outputs: Sequence[str],
    tensors: Mapping[str, str],
) -> float:
    """Returns the largest difference, or raises. `tensors` has ONNX's name for some blobs.

    A net that is not too large also gets two of the model's batches at once, and a larger image
    if the model takes one. Where that fails, the deployment gets a note.
    """
    net = load_deployment(deployment)
    part = select_part(net._graph, outputs)
    sessions: list[Session] = []

    def tensor_of(value: Value) -> str | None:
        while (maker := part.graph.nodes[value.producer]).layer.type == "Split":
            value = maker.inputs[0]
        return tensors.get(value.name)

    def attempt(shapes: Mapping[str, Shape], batches: int = 1) -> float:
        def convert(watched: Part) -> Run:
            found = {end: tensor_of(value) for end, value in watched.outputs.items()}
            names = {end: name for end, name in found.items() if name} | {n: n for n in outputs}
            sessions[:] = sessions or [file.session(list(names.values()))]
            return lambda given: _run(sessions[0], names, shapes, given, batches)

        drawn = {
            value: (*(batches * size for size in shapes[name][:1]), *shapes[name][1:])
            for name, value in part.inputs.items()
        }
        return check(part, Sizes(other_shapes=drawn), net._forward, convert, "ONNX Runtime")

    if not all(inputs.values()) or sum(blob.count for blob in net.blobs.values()) > MOST_VALUES:
        return attempt(inputs)
    try:
        difference = attempt(inputs, batches=2)
    except DefinitionError:
        difference = attempt(inputs)
        deployment.notes.append(ONE_BATCH_SIZE)
    larger = {
        name: (*shape[:2], *(n + _GROWTH * (not fixed) for n, fixed in zip(shape[2:], dims[2:])))
        for (name, shape), dims in zip(inputs.items(), file.declared_shapes().values())
        if len(shape) == len(dims) <= 4
    }
    if {**inputs, **larger} != inputs:
        try:
            attempt({**inputs, **larger})
        except DefinitionError:
            note = "The net is only for this height and width; for others, import it with -shape."
            deployment.notes.append(note)
    return difference


def _run(
    session: Session,
    names: Mapping[str, str],
    shapes: Mapping[str, Shape],
    given: Mapping[str, HostArray],
    batches: int,
) -> dict[str, HostArray]:
    """The model's batch size may be fixed, so it takes one batch after another."""
    if batches == 1:
        unread = {name: np.zeros(shapes[name], np.float32) for name in shapes.keys() - given.keys()}
        results = session(unread | dict(given))
        return {end: np.asarray(results[name], np.float32) for end, name in names.items()}
    each = ({name: np.split(x, batches)[i] for name, x in given.items()} for i in range(batches))
    parts = [_run(session, names, shapes, batch, 1) for batch in each]
    return {end: np.concatenate([np.atleast_1d(part[end]) for part in parts]) for end in names}
