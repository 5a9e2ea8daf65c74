"""SSD's layers, down to the table of detections."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import cast

import numpy as np

from pycaffe_lite.core.arrays import Device
from pycaffe_lite.core.context import Context
from pycaffe_lite.export.onnx.builder import BOOL, Builder
from pycaffe_lite.export.onnx.registry import Site, converts
from pycaffe_lite.export.part import NotExportable
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.layers.forks.detection_output import DetectionOutput, Detector
from pycaffe_lite.layers.forks.normalize import Normalize
from pycaffe_lite.layers.forks.prior_box import FaceBoxesPriorBox, PriorBox, TextBoxesPriorBox
from pycaffe_lite.layers.forks.text_output import POLYGON_EDGES, TextDetectionOutput


@converts(Normalize)
def normalize(b: Builder, s: Site[Normalize]) -> str:
    axes = b.ints(range(1, s.rank if s.layer.across_spatial else 2))
    sums = b.op("ReduceSum", b.op("Mul", s.x, s.x), axes)
    unit = b.op("Div", s.x, b.op("Sqrt", b.op("Add", sums, s.layer.eps)))
    return b.op("Mul", unit, s.params[0].reshape(-1, *[1] * (s.rank - 2)))


@converts(PriorBox, TextBoxesPriorBox, FaceBoxesPriorBox)
def prior_box(b: Builder, s: Site[PriorBox]) -> str:
    """A constant, since only the sizes of the bottoms count."""
    if s.has_free_size:
        raise NotExportable("its boxes would be others")
    top = np.empty(s.top_shapes[0], np.float32)
    bottoms = [np.broadcast_to(np.float32(0), shape) for shape in s.bottom_shapes]
    host = cast(Device, SimpleNamespace(xp=np, constant=np.asarray))  # all that the layer asks for
    s.layer.forward(bottoms, [top], Context(host, s.layer.where))
    return b.constant(top)


@converts(DetectionOutput, TextDetectionOutput)
def detection_output(b: Builder, s: Site[DetectionOutput]) -> str:
    """Makes a row for each candidate, in the top's order, and then picks those that survive.

    The candidates are the K best boxes of each of an image's C classes, background left out.
    """
    layer = s.layer
    labels = list(layer.labels())
    if layer.eta < 1 and layer.nms_threshold > 0.5:
        raise NotExportable("ONNX's suppression has no eta; set it to 1")
    if not labels or 0 in (layer.top_k, layer.keep_top_k):
        raise NotExportable("its settings let it detect nothing")
    priors = math.prod(s.bottom_shapes[2][2:]) // 4
    best = min(layer.top_k or priors, priors)
    candidates = len(labels) * best

    scores, boxes = _candidates(b, s, labels, priors, best)
    chosen = _survivors(b, layer, scores, boxes, best, candidates)

    images = b.unsqueeze(b.count_to(b.size(s.x, 0)), 1)
    heads = [b.op("Expand", x, b.op("Shape", scores)) for x in (images, np.repeat(labels, best))]
    columns = [b.unsqueeze(x, 2) for x in (*heads, scores)]
    rows = b.reshape(b.op("Concat", *columns, boxes, axis=2), (None, layer.columns))
    found = b.op("Compress", rows, b.cast(b.reshape(chosen, (None,)), BOOL), axis=0)
    return detections(b, s, found)


def detections(b: Builder, s: Site[Detector], found: str) -> str:
    """The top with these rows, or if there are none with a row of -1 for each image."""
    images = b.unsqueeze(b.count_to(b.size(s.x, 0)), 1)
    placeholders = b.op("Pad", images, b.ints([0, 0, 0, s.layer.columns - 1]), -1)
    needed = b.op("Where", b.op("Equal", b.size(found, 0), b.ints(0)), b.size(s.x, 0), b.ints(0))
    table = b.op("Concat", found, b.op("Slice", placeholders, b.ints([0]), needed), axis=0)
    return b.unsqueeze(table, 0, 1)


def _candidates(
    b: Builder, s: Site[DetectionOutput], labels: list[int], priors: int, best: int
) -> tuple[str, str]:
    """Scores (N, C * K) and boxes (N, C * K, 4), by class and then by falling score."""
    layer, flat = s.layer, (None, len(labels) * best)
    scores = b.reshape(s.bottoms[1], (None, priors, layer.num_classes))
    scores = b.op("Gather", b.op("Transpose", scores, perm=[0, 2, 1]), b.ints(labels), axis=1)
    scores, places = b.ops(2, "TopK", scores, b.ints([best]), axis=2)
    sets = 1 if layer.share_location else layer.num_classes
    if not layer.share_location:
        places = b.op("Add", b.op("Mul", places, b.ints(sets)), b.ints(np.c_[labels]))
    width = layer.columns - 3
    offsets = b.reshape(s.bottoms[0], (None, priors, sets, width))
    known = b.ops(2, "Split", b.reshape(b.slice(s.bottoms[2], 0, 0, 1), (2, priors, 1, 4)), axis=0)
    if isinstance(layer, TextDetectionOutput):
        boxes = _decode(b, layer, b.slice(offsets, 3, 0, 4), *known)
        boxes = b.op("Concat", boxes, _outlines(b, layer, b.slice(offsets, 3, 4), *known), axis=3)
    else:
        boxes = _decode(b, layer, offsets, *known)
    places = b.op("Expand", b.reshape(places, (*flat, 1)), b.ints([width]))
    boxes = b.op("GatherElements", b.reshape(boxes, (None, priors * sets, width)), places, axis=1)
    return b.reshape(scores, flat), boxes


def _decode(b: Builder, layer: DetectionOutput, offsets: str, priors: str, variances: str) -> str:
    if layer.code.scales_offsets:
        offsets = b.op("Mul", offsets, variances)
    low, high = b.ops(2, "Split", priors, axis=-1)
    size = b.op("Sub", high, low)
    if layer.code.kind == pb.PriorBoxParameter.CENTER_SIZE:
        move, growth = b.ops(2, "Split", offsets, axis=-1)
        centre = b.op("Add", b.op("Add", low, b.affine(size, 0.5)), b.op("Mul", move, size))
        half = b.affine(b.op("Mul", b.op("Exp", growth), size), 0.5)
        boxes = b.op("Concat", b.op("Sub", centre, half), b.op("Add", centre, half), axis=-1)
    else:
        if layer.code.kind == pb.PriorBoxParameter.CORNER_SIZE:
            offsets = b.op("Mul", offsets, b.op("Concat", size, size, axis=-1))
        boxes = b.op("Add", priors, offsets)
    return b.op("Clip", boxes, 0, 1) if layer.clip else boxes


def _outlines(
    b: Builder, layer: TextDetectionOutput, offsets: str, priors: str, variances: str
) -> str:
    def pick(x: str, columns: list[int]) -> str:
        return b.op("Gather", x, b.ints(columns), axis=3)

    axes = [0, 1] * (4 if layer.has_polygons else 2)
    low = pick(priors, axes)
    size = b.op("Sub", pick(priors, [axis + 2 for axis in axes]), low)
    moves = b.op("Mul", b.slice(offsets, 3, 0, len(axes)), b.op("Mul", size, pick(variances, axes)))
    if layer.has_polygons:
        return b.op("Add", pick(priors, POLYGON_EDGES), moves)
    ends = b.op("Add", b.op("Add", low, b.affine(size, 0.5)), moves)
    growth = b.op("Exp", b.op("Mul", pick(offsets, [4]), pick(variances, [3])))
    return b.op("Concat", ends, b.op("Mul", growth, pick(size, [1])), axis=3)


def _survivors(
    b: Builder, layer: DetectionOutput, scores: str, boxes: str, best: int, candidates: int
) -> str:
    """Like the scores, with 1 for each candidate that is a detection and 0 for the others."""
    # A box that is inside out overlaps nothing in SSD, where ONNX would put its corners right.
    low, high = b.slice(boxes, 2, 0, 2), b.slice(boxes, 2, 2, 4)
    boxes = b.op("Concat", low, b.op("Max", low, high), axis=-1)
    picks = b.op(
        "NonMaxSuppression",
        b.reshape(boxes, (None, best, 4)),  # each class of each image is an item of its own
        b.reshape(scores, (None, 1, best)),
        b.ints([min(layer.keep_top_k or best, best)]),
        [min(layer.nms_threshold, 1)],
        [max(layer.confidence_threshold, float(np.finfo(np.float32).min))],
    )
    places = b.op("ReduceSum", b.op("Mul", picks, b.ints([best, 0, 1])), b.ints([1]), keepdims=0)
    chosen = _marks(b, b.reshape(scores, (None,)), places, axis=0)
    chosen = b.reshape(chosen, (None, candidates))
    if layer.keep_top_k is None or layer.keep_top_k >= candidates:
        return chosen
    ranked = b.op("Where", b.cast(chosen, BOOL), scores, -math.inf)
    _, places = b.ops(2, "TopK", ranked, b.ints([layer.keep_top_k]), axis=1)
    return b.op("Mul", chosen, _marks(b, scores, places, axis=1))


def _marks(b: Builder, like: str, places: str, axis: int) -> str:
    """Zeros in the shape of `like`, with ones at these places along an axis."""
    zeros = b.op("Expand", 0, b.op("Shape", like))
    ones = b.op("Expand", 1, b.op("Shape", places))
    return b.op("ScatterElements", zeros, places, ones, axis=axis)
