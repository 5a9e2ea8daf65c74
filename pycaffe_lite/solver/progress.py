"""What a net carries from pass to pass: data positions, recurrent state and random streams."""

from __future__ import annotations

from collections import defaultdict, deque

import numpy as np

from pycaffe_lite.data.sampling import Place
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.graph.dag import Node
from pycaffe_lite.layers.base import SourceLayer
from pycaffe_lite.net import Net


def read_progress(net: Net) -> pb.NetProgress:
    progress = pb.NetProgress()
    for node in filter(_carries_over, net._graph.nodes):
        entry = progress.layer.add(name=node.name, type=node.layer.type)
        if place := _place(node):
            entry.seed, entry.rows = place
        for blob in node.state:
            words = blob._peek().view(np.uint32).astype("<u4")
            entry.state.add(shape={"dim": blob.shape}, words=words.tobytes())
    return progress


def restore_progress(net: Net, progress: pb.NetProgress) -> list[str]:
    """Matches layers by name and type. Returns the names of those for which nothing fits."""
    stored: dict[tuple[str, str], deque[pb.LayerProgress]] = defaultdict(deque)
    for entry in progress.layer:
        stored[entry.name, entry.type].append(entry)
    left_out = []
    for node in filter(_carries_over, net._graph.nodes):
        entries = stored[node.name, node.layer.type]  # several, if the name is repeated
        if not (entries and _restore(node, entries.popleft())):
            left_out.append(node.name)
    return left_out


def for_new_rank(net: Net, root: pb.NetProgress) -> pb.NetProgress:
    """Rank 0's places in the data, with the net's own state, so that no two ranks draw alike."""
    places = {(entry.name, entry.type): entry for entry in root.layer}
    progress = read_progress(net)
    for entry in progress.layer:
        if place := places.get((entry.name, entry.type)):
            entry.seed, entry.rows = place.seed, place.rows
    return progress


def _restore(node: Node, entry: pb.LayerProgress) -> bool:
    if [tuple(array.shape.dim) for array in entry.state] != [blob.shape for blob in node.state]:
        return False
    for blob, array in zip(node.state, entry.state):
        blob._store(np.frombuffer(array.words, "<u4").astype(np.uint32).view(np.float32))
    if isinstance(node.layer, SourceLayer):
        node.layer.seek(Place(entry.seed, entry.rows))
    return True


def _place(node: Node) -> Place | None:
    return node.layer.tell() if isinstance(node.layer, SourceLayer) else None


def _carries_over(node: Node) -> bool:
    return bool(node.state or _place(node))
