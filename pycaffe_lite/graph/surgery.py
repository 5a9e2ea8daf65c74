"""Lets a script put other blobs in the place of a layer's, or refuses at once."""

from __future__ import annotations

import functools
import weakref

from pycaffe_lite.core.blob import Blob
from pycaffe_lite.core.errors import DefinitionError, ShapeError
from pycaffe_lite.core.memory import Memory
from pycaffe_lite.graph.dag import Graph, Learnable


def watch_params(graph: Graph) -> None:
    for node in graph.nodes:
        node.layer.blobs.on_change = functools.partial(_replace, weakref.ref(graph), node.index)


def _replace(reference: weakref.ref[Graph], index: int, blobs: list[Blob]) -> None:
    if (graph := reference()) is None:
        return
    node, shapes = graph.nodes[index], [blob.storage.shape for blob in blobs]
    if shapes != (own := [blob.storage.shape for blob in node.layer.blobs]):
        raise ShapeError(
            node.layer.where,
            f"its blobs have the shapes {own}, and cannot become {shapes} once the net is built; "
            "change the prototxt, or in a Python layer add them in `setup`",
        )
    learnables = _learnables(graph, index, blobs)
    if graph.has_solver and list(map(_slot, learnables)) != list(map(_slot, graph.learnables)):
        raise DefinitionError(
            node.layer.where,
            "that would change which params are shared, which a solver cannot follow; share them "
            'by `param { name: "..." }` in the prototxt',
        )
    graph.revision.count += 1
    for blob in blobs:
        blob.storage.join(graph.revision, graph.mutex)
    graph.learnables[:] = learnables


def _slot(learnable: Learnable) -> tuple[int, int]:
    return learnable.slot


def _learnables(graph: Graph, index: int, replacement: list[Blob]) -> list[Learnable]:
    """Params that add to one diff are one learnable. Each keeps the multipliers of its place."""
    old = {learnable.blob.storage.diff: learnable for learnable in graph.learnables}
    new: dict[Memory, Learnable] = {}
    for node in graph.nodes:
        blobs = replacement if node.index == index else node.layer.blobs
        for position, (before, blob) in enumerate(zip(node.layer.blobs, blobs)):
            was, slot = old[before.storage.diff], (node.index, position)
            learnable = Learnable(blob, was.lr_mult, was.decay_mult, node.name, slot)
            new.setdefault(blob.storage.diff, learnable)
    return list(new.values())
