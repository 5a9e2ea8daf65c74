"""YOLO's layers, down to the table of detections."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.core.arrays import HostArray
from pycaffe_lite.export.onnx.builder import DOUBLE, Builder
from pycaffe_lite.export.onnx.layers.ssd import detections
from pycaffe_lite.export.onnx.registry import Site, converts
from pycaffe_lite.layers.forks.mish import Mish
from pycaffe_lite.layers.forks.reorg import Reorg
from pycaffe_lite.layers.forks.yolo_output import (
    YoloDetectionOutput,
    Yolov2DetectionOutput,
    Yolov3DetectionOutput,
)


@converts(Mish)
def mish(b: Builder, s: Site[Mish]) -> str:
    return b.op("Mul", s.x, b.op("Tanh", b.op("Softplus", s.x)))


@converts(Reorg)
def reorg(b: Builder, s: Site[Reorg]) -> str:
    stride, channels = s.layer.stride, s.shape[1]
    if s.layer.reverse:
        return b.op("DepthToSpace", s.x, blocksize=stride)
    scales = b.ints([stride, stride])
    size = b.slice(b.op("Shape", s.x), 0, 2)
    wide = b.reshape(s.x, (0, channels // stride**2, b.op("Mul", size, scales)))
    deep = b.op("SpaceToDepth", wide, blocksize=stride)
    return b.reshape(deep, (0, channels * stride**2, b.op("Div", size, scales)))


@converts(YoloDetectionOutput, Yolov3DetectionOutput, Yolov2DetectionOutput)
def yolo_output(b: Builder, s: Site[YoloDetectionOutput]) -> str:
    layer = s.layer
    parts = [_candidates(b, layer, x, anchors) for x, anchors in zip(s.bottoms, layer.anchors)]
    table = b.cast(b.op("Concat", *parts, axis=1))
    classes, scores, centres, sizes = b.ops(4, "Split", table, b.ints([1, 1, 2, 2]), axis=2)
    half = b.affine(sizes, 0.5)
    corners = b.op("Concat", b.op("Sub", centres, half), b.op("Add", centres, half), axis=2)
    ranks, least = b.op("Transpose", scores, perm=[0, 2, 1]), layer.score_limit
    if isinstance(layer, Yolov2DetectionOutput):  # the earlier box wins
        corners, earliness = b.op("Clip", corners, 0, 1), b.op("Neg", b.count_to(b.size(table, 1)))
        ranks, least = b.op("Where", b.op("Greater", ranks, least), earliness, -np.inf), -1e30
    else:
        table = b.op("Concat", b.op("Add", classes, 1), scores, corners, axis=2)
    limits = b.size(table, 1), [min(layer.overlap_limit, 1)], [least]
    picks = b.op("NonMaxSuppression", corners, ranks, *limits)
    rows = b.op("GatherND", table, b.op("Gather", picks, b.ints([0, 2]), axis=1))
    return detections(b, s, b.op("Concat", b.cast(b.slice(picks, 1, 0, 1)), rows, axis=1))


def _candidates(b: Builder, layer: YoloDetectionOutput, x: str, anchors: HostArray) -> str:
    """(N, boxes, 6) in float64: the class, the score, the centre and the size."""
    one, classes = b.constant(1, np.float64), layer.param.num_classes

    def sigmoid(x: str) -> str:
        return b.op("Div", one, b.op("Add", one, b.op("Exp", b.op("Neg", x))))

    height, width = b.size(x, 2), b.size(x, 3)
    values = b.op("Transpose", x, perm=[0, 2, 3, 1])
    values = b.cast(b.reshape(values, (0, 0, 0, len(anchors), 5 + classes)), DOUBLE)
    moves, growths, objectness, scores = b.ops(
        4, "Split", values, b.ints([2, 2, 1, classes]), axis=4
    )
    best = b.op("ReduceMax", scores, axes=[4])
    if layer.has_softmax:
        total = b.op("ReduceSum", b.op("Exp", b.op("Sub", scores, best)), b.ints([4]))
        best = b.op("Div", one, total)
    else:
        best = sigmoid(best)
    cells, grid = b.cast(b.cells(height, width), DOUBLE), b.shape([width, height])
    columns = (
        b.cast(b.op("ArgMax", b.cast(scores), axis=4), DOUBLE),
        b.op("Mul", sigmoid(objectness), best),
        b.op("Div", b.op("Add", cells, sigmoid(moves)), grid := b.cast(grid, DOUBLE)),
        b.op("Div", b.op("Mul", b.op("Exp", growths), b.constant(anchors, np.float64)), grid),
    )
    return b.reshape(b.op("Concat", *columns, axis=4), (0, None, 6))
