"""Fits stored BatchNorm layers to a net that spells them the other way.

NVCaffe's BatchNorm has five blobs, with the scale and the bias. BVLC's has three, and leaves those
two to a Scale layer. Weights move between the two forms only where the Scale layer is the one
reader of the BatchNorm's top, and the other side has no weights under the Scale layer's name.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from pycaffe_lite.formats.batch_norm_blobs import UNIT_FACTOR, in_todays_order
from pycaffe_lite.formats.blobs import StoredBlob
from pycaffe_lite.formats.weights import StoredLayer
from pycaffe_lite.graph.dag import Graph, Node

ADVICE = (
    "A BatchNorm has five blobs with NVCaffe's scale_bias: true, and three without. One form loads "
    "into the other only where the three are followed by a Scale layer of their own, which an "
    "HDF5 file does not show; otherwise spell the layer as the net of these weights did."
)


def fit_batch_norms(
    stored: Sequence[StoredLayer], graph: Graph, targets: Mapping[str, Node]
) -> list[StoredLayer]:
    """`stored` as the net would have saved it. `targets` are the net's layers by name."""
    stored_names = {layer.name for layer in stored if layer.blobs}
    fitted = []
    for index, layer in enumerate(stored):
        node = targets.get(layer.name)
        if node is None or node.layer.type != "BatchNorm":
            fitted.append(layer)
            continue
        blobs = in_todays_order(layer.blobs)
        counts = len(blobs), len(node.layer.blobs)
        if counts == (5, 3) and (after := _scale_after(graph, node)):
            has_room = len(after.layer.blobs) == 2 or not blobs[4].data.any()
            if has_room and after.name not in stored_names and targets[after.name] is after:
                fitted.append(StoredLayer(after.name, blobs[3 : 3 + len(after.layer.blobs)]))
                blobs = [*blobs[:2], UNIT_FACTOR]
        elif counts == (3, 5) and blobs[2].data.size == 1:
            scale = _stored_scale_after(stored, index)
            if scale and scale.name not in targets:
                blobs = _joined(blobs, scale.blobs)
        fitted.append(replace(layer, blobs=blobs))
    return fitted


def _scale_after(graph: Graph, node: Node) -> Node | None:
    if (reader := node.outputs[0].reader) is None:
        return None
    after = graph.nodes[reader]
    by_channel = after.layer.spec.scale_param.axis in (1, 1 - len(node.top_shapes[0]))
    return after if after.layer.type == "Scale" and len(after.inputs) == 1 and by_channel else None


def _stored_scale_after(stored: Sequence[StoredLayer], index: int) -> StoredLayer | None:
    """Caffe saves its Splits too, so in a file a top has one reader, and the first is the one."""
    tops = stored[index].tops
    readers = (stored[i] for i in range(index + 1, len(stored)))
    after = next((layer for layer in readers if set(tops) <= set(layer.bottoms)), None)
    return after if after and after.scales_channels and after.bottoms == tops else None


def _joined(statistics: Sequence[StoredBlob], scale: Sequence[StoredBlob]) -> list[StoredBlob]:
    """BVLC keeps sums, and NVCaffe averages."""
    *sums, weight = (blob.data for blob in statistics)
    with np.errstate(all="ignore"):
        averages = [StoredBlob(x.shape, x / weight if weight else np.zeros_like(x)) for x in sums]
    no_bias = StoredBlob(scale[0].shape, np.zeros_like(scale[0].data))
    return [*averages, UNIT_FACTOR, *scale, no_bias][:5]
