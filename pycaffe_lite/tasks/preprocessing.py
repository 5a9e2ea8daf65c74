"""Finds out what mean and scale a net was trained with. A deploy prototxt does not say."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from pycaffe_lite.core.errors import CaffeError
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.definitions import read_binary_net
from pycaffe_lite.net import Net
from pycaffe_lite.pretrained.resnet import ARCHITECTURES

#: The data layers that give BGR pixels from 0 to 255, less a mean and times a scale.
_IMAGE_SOURCES = ("Data", "ImageData", "AnnotatedData", "ImageSegData")


def known_transform(
    net: Net, blob: str, weights: Sequence[Path]
) -> pb.TransformationParameter | None:
    """What the input `blob` needs, or None if neither the net nor its last weights file tells.

    Caffe saves the whole training net in a snapshot, with its data layer.
    """
    nodes = net._graph.nodes
    readers = {node.name for node in nodes if _is_from(node.bottoms, blob) and node.layer.blobs}
    if readers == {"standardize"} and net._graph.name in (a.title for a in ARCHITECTURES.values()):
        return pb.TransformationParameter()  # our ImageNet models do it themselves
    try:
        stored = read_binary_net(weights[-1]).message.layer
    except CaffeError:  # HDF5, or a fork's numbering of fields
        return None
    for source in stored:
        if source.type in _IMAGE_SOURCES and source.top:
            # Layers that only one of the two nets has before these might change the values.
            fed = {layer.name for layer in stored if _is_from(layer.bottom, source.top[0])}
            if not (readers and readers <= fed) or _is_changed(stored, source.top[0]):
                continue
            if _is_changed([node.layer.spec for node in nodes], blob):
                continue
            param = source.transform_param
            # A database may hold floats that were made ready beforehand.
            if source.type != "Data" or param.mean_value or param.mean_file or param.scale != 1:
                return param
    return None


def _is_from(bottoms: Sequence[str], blob: str) -> bool:
    """Whether the first is that blob, or a Split's copy of it."""
    first = bottoms[0] if bottoms else ""
    return first == blob or (first.startswith(f"{blob}_") and "_split_" in first)


def _is_changed(layers: Sequence[pb.LayerParameter], blob: str) -> bool:
    return any(blob in layer.top and blob in layer.bottom for layer in layers)
