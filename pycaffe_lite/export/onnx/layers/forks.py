"""The forks' layers for classifiers, segmenters and sequences."""

from __future__ import annotations

import math

import numpy as np

from pycaffe_lite.export.onnx.builder import BOOL, END, INT64, Builder
from pycaffe_lite.export.onnx.layers.normalization import Normalisation, scale_channels, standardise
from pycaffe_lite.export.onnx.layers.recurrent import lstm_cell, scan
from pycaffe_lite.export.onnx.registry import Site, converts
from pycaffe_lite.export.part import NotExportable
from pycaffe_lite.layers.forks.axpy import Axpy
from pycaffe_lite.layers.forks.bn import BN
from pycaffe_lite.layers.forks.interp import Interp
from pycaffe_lite.layers.forks.permute import Permute, ShuffleChannel
from pycaffe_lite.layers.forks.relu6 import CEILING, ReLU6
from pycaffe_lite.layers.forks.sequences import ContinuationIndicator, Lstm
from pycaffe_lite.layers.forks.unpooling import Unpooling
from pycaffe_lite.layers.forks.upsample import Upsample


@converts(Permute)
def permute(b: Builder, s: Site[Permute]) -> str:
    return b.op("Transpose", s.x, perm=s.layer.order(s.shape)) if s.rank else s.x


@converts(ShuffleChannel)
def shuffle_channel(b: Builder, s: Site[ShuffleChannel]) -> str:
    sizes, group = (None, *b.sizes(s.x, s.dims)[1:]), s.layer.group
    rows = b.reshape(s.x, (None, group, s.shape[1] // group, *sizes[2:]))
    return b.reshape(b.op("Transpose", rows, perm=[0, 2, 1, *range(3, s.rank + 1)]), sizes)


@converts(ReLU6)
def relu6(b: Builder, s: Site[ReLU6]) -> str:
    if s.layer.slope:
        return b.op("Min", b.op("LeakyRelu", s.x, alpha=s.layer.slope), CEILING)
    return b.op("Clip", s.x, 0, CEILING)


@converts(Axpy)
def axpy(b: Builder, s: Site[Axpy]) -> str:
    a, x, y = s.bottoms
    if (rank := len(s.bottom_shapes[1])) != s.rank:
        a = b.reshape(a, (*s.dims[:2], *[1] * (rank - 2)))
    return b.op("Add", b.op("Mul", a, x), y)


@converts(BN)
def bn(b: Builder, s: Site[BN]) -> str:
    layer = s.layer
    gamma, beta, *stored = s.params
    if len(s.top_shapes) > 1 or s.rank < 2:
        raise NotExportable("it needs one top, and a bottom with an axis of channels")
    if stored and layer.use_global_stats:
        return Normalisation(s.x, gamma, beta, stored[0], stored[1], layer.eps).emit(b)
    x = s.x if layer.use_global_stats else standardise(b, s.x, [0, *range(2, s.rank)], layer.eps)
    return scale_channels(b, x, s.rank, gamma, beta)


@converts(Interp)
def interp(b: Builder, s: Site[Interp]) -> str:
    x, (before, after) = s.x, s.layer.cut
    for axis in (2, 3) if before or after else ():
        x = b.slice(x, axis, before, -after or END)

    def size(axis: int) -> int | str:
        if (fixed := s.top_dims[0][axis]) is not None:
            return fixed
        if len(s.bottoms) == 2:
            return b.size(s.bottoms[1], axis)
        steps = b.op("Div", b.op("Sub", b.size(x, axis), b.ints(1)), b.ints(s.layer.shrink))
        return b.op("Add", b.op("Mul", steps, b.ints(s.layer.zoom)), b.ints(1))

    sizes = b.shape([b.size(x, 0), s.shape[1], size(2), size(3)])
    aligned = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    return b.op("Resize", x, "", "", sizes, **aligned)


@converts(Upsample)
def upsample(b: Builder, s: Site[Upsample]) -> str:
    if not s.layer.unpools:
        nearest = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
        return b.op("Resize", s.x, "", [1, 1, *s.layer.scales], mode="nearest", **nearest)
    return unpool(b, s, s.bottoms[1])


def unpool(b: Builder, s: Site[Upsample | Unpooling], mask: str) -> str:
    _, channels, *size = s.top_shapes[0]
    if s.has_free_size:
        raise NotExportable("its unpooling would need other settings")
    values, mask = (b.op("Reshape", x, b.ints([0, 0, -1])) for x in (s.x, mask))
    zeros = b.full([b.size(s.x, 0), channels, math.prod(size)], 0)
    maps = b.op("ScatterElements", zeros, b.cast(mask, INT64), values, axis=2)
    return b.reshape(maps, s.top_dims[0])


@converts(Unpooling)
def unpooling(b: Builder, s: Site[Unpooling]) -> str:
    layer, window = s.layer, s.layer.window
    if layer.method == "MAX" and len(s.bottoms) == 2:
        return unpool(b, s, s.bottoms[1])
    if layer.method == "MAX":
        cells = layer.first_cells(s.shape, np)
        return unpool(b, s, b.op("Expand", cells, b.op("Shape", s.x)))
    if s.has_free_size:
        raise NotExportable("its unpooling would need other settings")
    y = s.x
    for axis, kernel, stride, cells in zip((2, 3), window.kernel, window.stride, layer.size):
        offsets = np.arange(cells) - stride * np.arange(s.shape[axis])[:, None]
        covers = ((offsets >= 0) & (offsets < kernel)).astype(np.float32)
        if layer.method == "AVE":
            covers /= np.maximum(covers.sum(axis=1, keepdims=True), 1)
        y = b.op("MatMul", covers.T, y) if axis == 2 else b.op("MatMul", y, covers)
    return y


def _starting_now(b: Builder, steps: int | str, streams: int | str) -> str:
    """`cont` for sequences that all start at the first step."""
    later = b.slice(b.full([steps, streams], 1), 0, 1)
    return b.op("Concat", b.full([1, streams], 0), later, axis=0)


@converts(ContinuationIndicator)
def continuation_indicator(b: Builder, s: Site[ContinuationIndicator]) -> str:
    streams = s.layer.streams or b.size(s.x, s.layer.axis % s.rank)
    return _starting_now(b, s.layer.time_step, streams)


@converts(Lstm)
def lstm(b: Builder, s: Site[Lstm]) -> str:
    w_x, w_h, bias = s.params
    if s.layer.lead == 2:
        x = b.op("Reshape", s.x, b.ints([0, 0, w_x.shape[1]]))
        streams = b.sizes(s.x, s.dims)[1]
    else:
        x = b.reshape(s.x, (None, streams := s.layer.streams, w_x.shape[1]))
    if len(s.bottoms) == 2:
        flags = b.reshape(b.cast(b.cast(s.bottoms[1], BOOL)), (None, streams))
        cont = b.op("Reshape", flags, b.ints([0, 0]))  # which tells Scan its rank
    else:
        cont = _starting_now(b, b.size(x, 0), streams)
    z = b.op("Add", b.op("MatMul", x, w_x.T), bias)
    zeros = b.full([streams, s.layer.num_output], 0)
    y = scan(b, lstm_cell, z, cont, w_h, [zeros, zeros])[0]
    return y if s.layer.lead == 2 else b.reshape(y, s.top_dims[0])
