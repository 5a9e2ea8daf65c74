"""Moves weights between a net and files or other nets. Layers are matched by name alone."""

from __future__ import annotations

import os
from collections.abc import Iterator

from pycaffe_lite import log
from pycaffe_lite.blob import Blob
from pycaffe_lite.errors import WeightsError, Where, printable, warn
from pycaffe_lite.formats.blobs import StoredBlob
from pycaffe_lite.formats.weights import read_weights, write_weights, write_weights_hdf5
from pycaffe_lite.graph.dag import Graph, Node
from pycaffe_lite.memory import Memory


def _first_by_name(graph: Graph) -> dict[str, Node]:
    return {node.name: node for node in reversed(graph.nodes)}


def load_weights(graph: Graph, path: str | os.PathLike[str]) -> None:
    """Changes nothing unless every matching layer fits."""
    stored, where = read_weights(path), Where(os.fspath(path))
    targets, owners = _first_by_name(graph), {learnable.blob for learnable in graph.learnables}
    copies: list[tuple[Blob, StoredBlob]] = []
    misfits = []
    for source in stored.layers:
        node = targets.get(source.name)
        if node is None:
            log.detail(f"Ignoring source layer {source.name}")
            continue
        blobs = list(node.layer.blobs)
        if stored.hdf5 and len(source.blobs) < len(blobs):
            blobs = [blob for blob in blobs if blob in owners]  # the file has a shared blob once
        if len(blobs) != len(source.blobs) or not all(
            theirs.fits(ours._shape) for ours, theirs in zip(blobs, source.blobs)
        ):
            misfits.append(_misfit(node, [blob.shape for blob in source.blobs]))
        copies.extend(zip(blobs, source.blobs))
    _refuse(where, misfits)
    _report_unfilled(graph, where, {blob._data for blob, _ in copies})
    for blob, values in copies:
        blob._store(values.data)
        if values.diff is not None:
            blob._store(values.diff, diff=True)


def share_weights(graph: Graph, other: Graph) -> None:
    """Makes `graph`'s layers use the param data of `other`'s layers of the same name."""
    targets = _first_by_name(graph)
    sources: dict[Memory, Blob] = {}
    misfits = []
    for source in other.nodes:
        if node := targets.get(source.name):
            shapes = [blob._shape for blob in source.layer.blobs]
            if shapes != [blob._shape for blob in node.layer.blobs]:
                misfits.append(_misfit(node, shapes))
            sources.update(zip((blob._data for blob in node.layer.blobs), source.layer.blobs))
    _refuse(other.where, misfits)
    for node in graph.nodes:
        for blob in node.layer.blobs:
            if blob._data in sources:
                blob._share_data(sources[blob._data])


def save_weights(graph: Graph, path: str | os.PathLike[str], hdf5: bool, diffs: bool) -> None:
    def stored(node: Node) -> Iterator[StoredBlob]:
        for blob in node.layer.blobs:
            yield StoredBlob(blob._shape, blob._peek(), blob._peek(True) if diffs else None, False)

    if not hdf5:
        write_weights(path, graph.name, [(n.layer.spec, list(stored(n))) for n in graph.nodes])
        return
    owners = {learnable.blob for learnable in graph.learnables}
    layers = [
        (node.name, {i: s for i, s in enumerate(stored(node)) if node.layer.blobs[i] in owners})
        for node in graph.nodes
    ]
    write_weights_hdf5(path, layers)


def _misfit(node: Node, shapes: list[tuple[int, ...]]) -> str:
    def listed(shapes: list[tuple[int, ...]]) -> str:
        return ", ".join(map(str, shapes)) or "no blobs"

    ours = listed([blob._shape for blob in node.layer.blobs])
    return f"  {node.layer.where} has {ours}, but is given {listed(shapes)}"


def _refuse(where: Where, misfits: list[str]) -> None:
    if misfits:
        advice = "To learn a layer afresh, rename it in the prototxt. No weight was changed."
        raise WeightsError(where, "\n".join(["the weights do not fit the net:", *misfits, advice]))


def _report_unfilled(graph: Graph, where: Where, filled: set[Memory]) -> None:
    unfilled = [
        f'"{printable(node.name)}"'
        for node in graph.nodes
        if any(blob._data not in filled for blob in node.layer.blobs)
    ]
    if not unfilled:
        return
    names = ", ".join(unfilled[:12])
    if len(unfilled) > 12:
        names += f" and {len(unfilled) - 12} more"
    if not filled:
        raise WeightsError(
            where,
            f"it has weights for none of the net's layers ({names}); layers are matched by name, "
            f"so check that it belongs with {graph.where or 'this net'}",
        )
    warn(where, f"it has no weights for {names}, which keep their present values")
