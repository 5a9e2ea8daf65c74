"""Moves weights between a net and files or other nets. Layers are matched by name alone."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from pycaffe_lite.core import log
from pycaffe_lite.core.blob import Blob
from pycaffe_lite.core.errors import WeightsError, Where, printable, warn
from pycaffe_lite.core.memory import Memory
from pycaffe_lite.formats.blobs import StoredBlob
from pycaffe_lite.formats.files import PathLike, path_name
from pycaffe_lite.formats.weights import read_weights, write_weights, write_weights_hdf5
from pycaffe_lite.graph.advice import assumed_meaning
from pycaffe_lite.graph.dag import Graph, Node
from pycaffe_lite.net.batch_norms import ADVICE, fit_batch_norms


def _first_by_name(graph: Graph) -> dict[str, Node]:
    return {node.name: node for node in reversed(graph.nodes)}


def _targets(graph: Graph, sources: Sequence[tuple[str, bool]]) -> Iterator[Node | None]:
    """The layer that each source goes to, given its name and whether it has blobs.

    Caffe gives all sources of one name to the first such layer, so the others lose what they have
    learnt. Where both sides have as many layers with blobs under a name, they pair off in order.
    """
    first, counts = _first_by_name(graph), Counter(name for name, has in sources if has)
    learners = defaultdict(list)
    for node in graph.nodes:
        if node.layer.blobs:
            learners[node.name].append(node)
    in_order = {name: iter(nodes) for name, nodes in learners.items() if len(nodes) == counts[name]}
    for name, has_blobs in sources:
        if name in in_order:
            yield next(in_order[name]) if has_blobs else None
        else:
            yield first.get(name)


def load_weights(graph: Graph, paths: Sequence[PathLike], partial: bool = False) -> None:
    """Changes nothing unless every matching layer fits. With `partial`, none has to match."""
    copies = [copy for path in paths for copy in _match(graph, path)]
    if not partial:
        where = Where(", ".join(map(path_name, paths)))
        _report_unfilled(graph, where, {blob.storage.data for blob, _ in copies})
    for blob, values in copies:
        blob.storage.store(values.data)
        if values.diff is not None:
            blob.storage.store(values.diff, diff=True)


def _match(graph: Graph, path: PathLike) -> list[tuple[Blob, StoredBlob]]:
    stored = read_weights(path)
    owners = {learnable.blob for learnable in graph.learnables}
    layers = fit_batch_norms(stored.layers, graph, _first_by_name(graph))
    copies, misfits, advice = [], [], []
    for source, node in zip(layers, _targets(graph, [(s.name, bool(s.blobs)) for s in layers])):
        if node is None:
            log.detail(f"Ignoring source layer {printable(source.name)}")
            continue
        theirs = node.layer.adapt_weights(source.by_position())
        ours = {  # an HDF5 file has a shared blob under its owner alone
            position: blob
            for position, blob in enumerate(node.layer.blobs)
            if position in theirs or blob in owners or not stored.hdf5
        }
        if ours.keys() == theirs.keys() and all(_fits(theirs[i], ours[i], node) for i in ours):
            copies += [(ours[position], theirs[position]) for position in ours]
        elif theirs or not node.layer.works_without_weights(node.bottom_shapes):
            misfits.append(_misfit(node, [blob.shape for blob in source.blobs]))
            if node.layer.type == "BatchNorm" and {len(ours), len(theirs)} == {3, 5}:
                advice = [ADVICE]
            if node.layer.meaning_is_assumed and node.layer.told_by_weights:
                advice = [assumed_meaning(node.layer)]
    _refuse(Where(path_name(path)), misfits + advice)
    return copies


def _fits(stored: StoredBlob, blob: Blob, node: Node) -> bool:
    if node.layer.spec.strict_dim:
        return stored.fits(blob.storage.shape)
    return stored.data.size == blob.count


def share_weights(graph: Graph, other: Graph) -> None:
    """Makes `graph`'s layers use the param data of `other`'s layers of the same name."""
    targets = _targets(graph, [(node.name, bool(node.layer.blobs)) for node in other.nodes])
    sources: dict[Memory, Blob] = {}
    misfits = []
    for source, node in zip(other.nodes, targets):
        if node:
            shapes = [blob.storage.shape for blob in source.layer.blobs]
            if shapes != [blob.storage.shape for blob in node.layer.blobs]:
                misfits.append(_misfit(node, shapes))
            sources.update(
                zip((blob.storage.data for blob in node.layer.blobs), source.layer.blobs)
            )
    _refuse(other.where, misfits)
    for node in graph.nodes:
        for blob in node.layer.blobs:
            if blob.storage.data in sources:
                blob.storage.share_data(sources[blob.storage.data].storage)


def save_weights(graph: Graph, path: PathLike, hdf5: bool, diffs: bool) -> None:
    def stored(node: Node) -> Iterator[StoredBlob]:
        for blob in node.layer.blobs:
            yield StoredBlob(
                blob.storage.shape,
                blob.storage.peek(),
                blob.storage.peek(True) if diffs else None,
                False,
            )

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

    ours = listed([blob.storage.shape for blob in node.layer.blobs])
    return f"  {node.layer.where} has {ours}, but is given {listed(shapes)}"


def _refuse(where: Where, misfits: list[str]) -> None:
    if misfits:
        advice = "To learn a layer afresh, rename it in the prototxt. No weight was changed."
        raise WeightsError(where, "\n".join(["the weights do not fit the net:", *misfits, advice]))


def _report_unfilled(graph: Graph, where: Where, filled: set[Memory]) -> None:
    unfilled = [
        f'"{printable(node.name)}"'
        for node in graph.nodes
        if any(blob.storage.data not in filled for blob in node.layer.blobs)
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
