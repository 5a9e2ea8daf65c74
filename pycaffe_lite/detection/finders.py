"""From an image to its objects, by a net that ends in a table of detections or a Faster R-CNN."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from pycaffe_lite.core.arrays import Array, HostArray
from pycaffe_lite.core.errors import DefinitionError
from pycaffe_lite.data.images import Pixels
from pycaffe_lite.layers.forks.boxes import best_first, move_and_grow, suppress
from pycaffe_lite.layers.forks.detection_output import Detector
from pycaffe_lite.net import Net
from pycaffe_lite.pretrained.inputs import Preparation

#: What py-faster-rcnn calls its blobs, and its settings for testing.
_FASTER_RCNN_BLOBS = {"data", "im_info", "rois", "cls_prob", "bbox_pred"}
_SHORTER_SIDE, _LONGEST_SIDE, _MOST_OVERLAP = 600, 1000, 0.3
#: PVANet joins maps of several strides, which fit only at multiples of this.
_PVANET_STEP = 32


class Finder:
    #: The blob that takes the image.
    input: str
    #: Those that its objects can have.
    labels: Sequence[int]

    def candidates(self, pixels: Pixels, preparation: Preparation, least: float) -> Array:
        """Rows as `find` gives them, but in any order, unclipped, and perhaps with lower scores."""
        raise NotImplementedError

    def find(self, pixels: Pixels, preparation: Preparation, least: float) -> HostArray:
        """Rows of label, score, xmin, ymin, xmax and ymax in pixels, the likeliest first."""
        with np.errstate(all="ignore"):
            rows = self.candidates(pixels, preparation, least)
        rows[:, 2:] = rows[:, 2:].clip(0, pixels.shape[1::-1] * 2)
        rows = rows[(rows[:, 0] >= 0) & (rows[:, 1] >= least) & np.isfinite(rows).all(axis=1)]
        return rows[best_first(rows[:, 1])]


class _TableFinder(Finder):
    def __init__(self, net: Net, layer: Detector) -> None:
        self._net, self._layer = net, layer
        self.input, self.labels = net.inputs[0], layer.labels()

    def candidates(self, pixels: Pixels, preparation: Preparation, least: float) -> Array:
        top = self._layer.spec.top[0]
        self._net.blobs[self.input].reshape(1, *preparation.shape)
        self._net.blobs[self.input].storage.store(preparation.apply(pixels)[None])
        rows = self._net.forward([top])[top][0, 0]
        return np.hstack([rows[:, 1:3], self._layer.corners(rows) * (pixels.shape[1::-1] * 2)])


class _FasterRcnnFinder(Finder):
    input = "data"

    def __init__(self, net: Net) -> None:
        self._net, self.labels = net, range(1, math.prod(net.blobs["cls_prob"].shape[1:]))

    def candidates(self, pixels: Pixels, preparation: Preparation, least: float) -> Array:
        blobs, size = self._net.blobs, np.array(pixels.shape[:2])
        step = 1 if blobs["im_info"].count == 3 else _PVANET_STEP
        scale = min(_SHORTER_SIDE / size.min(), _LONGEST_SIDE / size.max())
        resized = np.maximum((size * scale).round() // step, 1).astype(int) * step
        scales = np.array([scale, scale]) if step == 1 else resized / size
        mean = preparation.mean.mean(axis=(1, 2), keepdims=True)
        shape = preparation.shape[0], *resized.tolist()
        image = dataclasses.replace(preparation, shape=shape, mean=mean).apply(pixels)
        blobs["data"].reshape(1, *shape)
        info = np.resize([*resized, *scales, *scales], blobs["im_info"].shape)
        wanted = ["rois", "cls_prob", "bbox_pred"]
        found = self._net.forward(wanted, data=image[None], im_info=info)
        regions = found["rois"].reshape(-1, 5)[:, 1:] / np.tile(scales[::-1], 2)
        rows = [np.empty((0, 6))]
        for label in self.labels if len(regions) else ():
            scores = found["cls_prob"].reshape(len(regions), -1)[:, label]
            order = best_first(scores, int((scores >= least).sum()))
            moves = found["bbox_pred"].reshape(len(regions), -1, 4)
            own = min(label, moves.shape[1] - 1)  # R-FCN has one box for all classes
            boxes = move_and_grow(regions[order], moves[order, own], border=1)
            boxes = boxes.clip(0, np.tile(size[::-1] - 1, 2))
            kept = suppress(boxes, _MOST_OVERLAP, border=1)
            rows.append(
                np.column_stack([np.full(len(kept), label), scores[order[kept]], boxes[kept]])
            )
        return np.vstack(rows)


def finder_for(net: Net) -> Finder:
    detectors = [node.layer for node in net._graph.nodes if isinstance(node.layer, Detector)]
    if detectors and len(net.inputs) == 1:
        return _TableFinder(net, detectors[-1])
    if net.blobs.keys() >= _FASTER_RCNN_BLOBS and sorted(net.inputs) == ["data", "im_info"]:
        return _FasterRcnnFinder(net)
    raise DefinitionError(
        net._graph.where,
        "a detector has one input and a layer such as DetectionOutput, or Faster R-CNN's blobs "
        f"({', '.join(sorted(_FASTER_RCNN_BLOBS))}); give the deploy prototxt of such a net",
    )
