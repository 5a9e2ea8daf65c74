"""Pooling. Readers disagree on ONNX's `ceil_mode`, so Caffe's rounding becomes explicit padding."""

from __future__ import annotations

import functools
import math

import numpy as np

from pycaffe_lite.core.arrays import Shape
from pycaffe_lite.core.windows import Window
from pycaffe_lite.layers.pool_methods import empty_windows
from pycaffe_lite.layers.pooling import Pooling
from pycaffe_lite.layers.spp import SPP
from pycaffe_lite.onnx_export.builder import Builder
from pycaffe_lite.onnx_export.registry import Site, converts


@converts(Pooling, decides=lambda layer: len(layer.spec.top) > 1 or layer.method == "STOCHASTIC")
def pooling(b: Builder, s: Site[Pooling]) -> list[str]:
    window, size, out = s.layer.window(s.shape), s.shape[2:], s.top_shapes[0][2:]
    return pool(b, s.x, s.layer.method, window, size, out, with_mask=len(s.top_shapes) > 1)


@converts(SPP)
def spp(b: Builder, s: Site[SPP]) -> str:
    plans = [s.layer._pool(s.shape, level) for level in range(s.layer.height)]
    levels = [pool(b, s.x, s.layer.method, p.window, p.size, p.out)[0] for p in plans]
    if len(levels) == 1:
        return levels[0]
    return b.op("Concat", *(b.op("Flatten", level) for level in levels), axis=1)


def pool(
    b: Builder,
    x: str,
    method: str,
    window: Window,
    size: Shape,
    out: Shape,
    with_mask: bool = False,
) -> list[str]:
    """Windows that miss the input, which ONNX forbids, are appended: as 0, or -1 in the mask."""
    empty = [int(axis) for axis in empty_windows(window, size, out)]
    slider = _Slider(b, window, size, tuple(count - n for count, n in zip(out, empty)))
    if with_mask:
        tops = slider.maxima_and_positions(x)
    else:
        tops = [{"MAX": slider.maxima, "AVE": slider.means}.get(method, slider.expectations)(x)]
    if not any(empty):
        return tops
    pads = b.ints([0] * (len(size) + 4) + empty)
    return [b.op("Pad", top, pads, fill) for top, fill in zip(tops, (0, -1))]


class _Slider:
    def __init__(self, b: Builder, window: Window, size: Shape, out: Shape) -> None:
        self.b, self.window, self.size, self.out = b, window, size, out
        self.is_global = window.kernel == size and not any(window.pad)
        #: Along each axis, how far the last window reaches beyond the padded input.
        self.overhang = []
        ends = []
        for cells, count, k, stride, pad in zip(
            size, out, window.kernel, window.stride, window.pad
        ):
            end = (count - 1) * stride + k - cells - pad
            self.overhang.append(max(end - pad, 0))
            ends.append(pad if end <= pad < end + stride else max(end, 0))  # even, if that fits
        self.geometry = {
            "kernel_shape": window.kernel,
            "strides": window.stride,
            "pads": [*window.pad, *ends],
        }

    def maxima(self, x: str) -> str:
        if self.is_global:
            return self.b.op("GlobalMaxPool", x)
        return self.b.op("MaxPool", x, **self.geometry)

    def maxima_and_positions(self, x: str) -> list[str]:
        """ONNX counts positions through the whole blob, and Caffe within each map."""
        b = self.b
        maxima, positions = b.ops(2, "MaxPool", x, **self.geometry)
        return [maxima, b.cast(b.op("Mod", positions, b.ints(math.prod(self.size))))]

    def means(self, x: str) -> str:
        """Caffe counts padding as area, but not overhang. ONNX counts both or neither."""
        b, is_padded = self.b, any(self.window.pad)
        if self.is_global:
            return b.op("GlobalAveragePool", x)
        y = b.op("AveragePool", x, count_include_pad=int(is_padded), **self.geometry)
        if not (is_padded and any(self.overhang)):
            return y
        factors = [
            np.append(np.ones(count - 1), kernel / (kernel - overhang))
            for count, kernel, overhang in zip(self.out, self.window.kernel, self.overhang)
        ]
        return b.op("Mul", y, functools.reduce(np.multiply.outer, factors))

    def expectations(self, x: str) -> str:
        """sum(x^2) / sum(x), or 0 where sum(x) <= 0."""
        b, mean = self.b, self.means(x)
        ratio = b.op("Div", self.means(b.op("Mul", x, x)), mean)
        return b.op("Where", b.op("Greater", mean, 0), ratio, 0)
