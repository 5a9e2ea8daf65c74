"""The layers of optical flow. All need a fixed height and width."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from pycaffe_lite.export.onnx.builder import INT64, Builder
from pycaffe_lite.export.onnx.registry import Site, converts
from pycaffe_lite.export.part import NotExportable
from pycaffe_lite.layers.forks.correlation import Correlation
from pycaffe_lite.layers.forks.resample import Downsample, Resample, Resizing
from pycaffe_lite.layers.forks.warp import Grid, Warp, cell_positions


def _require_fixed_size(s: Site[Any]) -> None:
    if s.has_free_size:
        raise NotExportable("its constants would be others")


@converts(Correlation)
def correlation(b: Builder, s: Site[Correlation]) -> str:
    _require_fixed_size(s)
    layer, window = s.layer, s.layer.window
    first, second = (b.op("Pad", x, b.ints([0, 0, layer.pad, layer.pad] * 2)) for x in s.bottoms)

    def part(x: str, cells: tuple[Any, ...]) -> str:
        starts, stops = zip(*((cut.start, cut.stop) for cut in cells[1:]))
        return b.op("Slice", x, b.ints(starts), b.ints(stops), b.ints([2, 3]))

    a, channels = part(first, layer.moved(s.shape)), []
    for cells in layer.displacements(s.shape):
        moved = part(second, cells)
        terms = b.op("Mul", a, moved) if layer.multiplies else b.op("Abs", b.op("Sub", a, moved))
        channels.append(b.op("ReduceMean", terms, axes=[1]))
    maps = b.op("Concat", *channels, axis=1)
    return b.op("AveragePool", maps, kernel_shape=window.kernel, strides=window.stride)


@converts(Grid)
def grid(b: Builder, s: Site[Grid]) -> str:
    _require_fixed_size(s)
    sizes = b.shape([b.size(s.x, 0), *s.top_shapes[0][1:]])
    return b.op("Expand", cell_positions(s.shape, np.float32, np), sizes)


@converts(Warp)
def warp(b: Builder, s: Site[Warp]) -> str:
    """GridSample is newer than our opset, and has none of these edges, so this gathers."""
    _require_fixed_size(s)
    layer, (_, channels, height, width) = s.layer, s.shape
    flow = s.bottoms[1]
    if not layer.takes_positions:
        flow = b.op("Add", flow, cell_positions(s.shape, np.float32, np))
    flow, flat = (b.op("Reshape", x, b.ints([0, 0, -1])) for x in (flow, s.x))
    across, columns = _taps(b, layer, b.slice(flow, 1, 0, 1), width)
    down, rows = _taps(b, layer, b.slice(flow, 1, 1, 2), height)
    terms = []
    for row, row_weight in rows:
        for column, column_weight in columns:
            places = b.op("Add", b.op("Mul", row, b.ints(width)), column)
            places = b.op("Expand", places, b.ints([1, channels, 1]))
            values = b.op("GatherElements", flat, places, axis=2)
            terms.append(b.op("Mul", values, b.op("Mul", row_weight, column_weight)))
    y = b.op("Where", b.op("And", across, down), b.op("Sum", *terms), layer.fill)
    return b.reshape(y, s.top_dims[0])


def _taps(b: Builder, layer: Warp, at: str, cells: int) -> tuple[str, list[tuple[str, str]]]:
    """Which positions count, and the index and the weight of the two cells around each."""
    low = b.op("Greater", at, -1) if layer.takes_positions else b.op("GreaterOrEqual", at, 0)
    reaches_further = layer.takes_positions or layer.repeats_edge
    high = b.op("Less", at, cells) if reaches_further else b.op("LessOrEqual", at, cells - 1)
    is_inside = b.op("And", low, high)
    at = b.op("Where", is_inside, at, 0)
    before, taps = b.op("Floor", at), []
    fraction = b.op("Sub", at, before)
    for cell, weight in (before, b.op("Sub", 1, fraction)), (b.op("Add", before, 1), fraction):
        index = b.op("Clip", cell, 0, cells - 1)
        if layer.takes_positions:
            weight = b.op("Where", b.op("Equal", index, cell), weight, 0)
        taps.append((b.cast(index, INT64), weight))
    return is_inside, taps


def _resized(b: Builder, s: Site[Resizing], x: str) -> str:
    _require_fixed_size(s)
    rows, columns = s.layer.matrices(s.shape[2:], s.top_shapes[0][2:], np.float32, np)
    return b.op("MatMul", rows, b.op("MatMul", x, columns.T))


@converts(Resample)
def resample(b: Builder, s: Site[Resample]) -> str:
    return _resized(b, s, s.x)


@converts(Downsample)
def downsample(b: Builder, s: Site[Downsample]) -> str:
    resized, is_nan = functools.partial(_resized, b, s), b.op("IsNaN", s.x)
    known = resized(b.cast(b.op("Not", is_nan)))
    means = b.op("Div", resized(b.op("Where", is_nan, 0, s.x)), known)
    return b.op("Where", b.op("GreaterOrEqual", known, 2 / 3), means, math.nan)
