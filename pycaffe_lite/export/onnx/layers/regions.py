"""The layers that pool regions of a map, or read between its cells."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from pycaffe_lite.export.onnx.builder import DOUBLE, INT64, Builder, Operand
from pycaffe_lite.export.onnx.registry import Site, converts
from pycaffe_lite.export.part import NotExportable
from pycaffe_lite.layers.forks.deformable import DeformableConvolution
from pycaffe_lite.layers.forks.masks import MaskPooling, MaskResize
from pycaffe_lite.layers.forks.roi_align import GridROIAlign, ROIAlign, ROIWarping
from pycaffe_lite.layers.forks.roi_pooling import PSROIPooling, RegionLayer, ROIPooling


def _regions(b: Builder, s: Site[RegionLayer]) -> tuple[str, str, str]:
    """Their images (R, 1), and their first and last pixels (R, 2), widened by `pad_ratio`."""
    if math.prod(s.bottom_shapes[1][1:]) != 5:
        raise NotExportable("its regions must be declared as (regions, 5)")
    regions = b.op("Flatten", s.bottoms[1])
    images, first, last = b.ops(3, "Split", regions, b.ints([1, 2, 2]), axis=1)
    if s.layer.pad_ratio:
        margin = b.affine(b.affine(b.op("Sub", last, first), 1, 1), s.layer.pad_ratio)
        first, last = b.op("Sub", first, margin), b.op("Add", last, margin)
    return images, first, last


def _round(b: Builder, x: str) -> str:
    """With halves away from zero, where ONNX's Round takes them to even."""
    whole = b.op("Floor", size := b.op("Abs", x))
    is_up = b.cast(b.op("GreaterOrEqual", b.op("Sub", size, whole), 0.5))
    return b.op("Mul", b.op("Sign", x), b.op("Add", whole, is_up))


def _along(b: Builder, pairs: str, axis: int) -> str:
    """Of (R, 2) numbers for x and y, those down (0) or across (1), as (R, 1, 1)."""
    return b.unsqueeze(b.slice(pairs, 1, 1 - axis, 2 - axis), 2)


def _rows(b: Builder, table: str, planes: str, row: str, column: str) -> str:
    """Of a table (planes, H, W, C), the channels at each of these positions, which broadcast."""
    place = b.cast(planes, INT64)
    for axis, index in enumerate((row, column), 1):
        place = b.op("Add", b.op("Mul", place, b.size(table, axis)), b.cast(index, INT64))
    return b.op("Gather", b.op("Flatten", table, axis=3), place)


@converts(ROIPooling)
def roi_pooling(b: Builder, s: Site[ROIPooling]) -> str:
    regions = b.op("Concat", *_regions(b, s), axis=1)
    scale = s.layer.spatial_scale
    return b.op("MaxRoiPool", s.x, regions, pooled_shape=s.layer.grid, spatial_scale=scale)


@converts(ROIAlign)
def roi_align(b: Builder, s: Site[ROIAlign]) -> str:
    layer, (images, *corners) = s.layer, _regions(b, s)
    return b.op(
        "RoiAlign",
        s.x,
        b.op("Concat", *corners, axis=1),
        b.cast(b.op("Squeeze", images, b.ints([1])), INT64),
        output_height=layer.grid[0],
        output_width=layer.grid[1],
        sampling_ratio=layer.sampling_ratio,
        spatial_scale=layer.spatial_scale,
    )


@converts(PSROIPooling)
def psroi_pooling(b: Builder, s: Site[PSROIPooling]) -> str:
    """A bin's sum comes from four entries of a table of running sums, which is in float64."""
    layer, bins = s.layer, s.layer.grid[0]
    size = b.slice(b.op("Shape", s.x), 0, 2)
    sets = b.reshape(s.x, (0, layer.output_dim, layer.channel_sets, size))
    table = b.reshape(b.op("Transpose", sets, perm=[0, 2, 3, 4, 1]), (None, size, layer.output_dim))
    table = b.cast(b.op("Pad", table, b.ints([0, 1, 1, 0, 0, 0, 0, 0])), DOUBLE)
    table = b.op("CumSum", b.op("CumSum", table, b.ints(1)), b.ints(2))

    images, first, last = _regions(b, s)
    start = b.affine(_round(b, first), layer.spatial_scale)
    end = b.affine(b.affine(_round(b, last), 1, 1), layer.spatial_scale)
    step = b.op("Div", b.op("Max", b.op("Sub", end, start), layer.LEAST_SIZE), bins)
    edges = []
    for axis, shift in itertools.product(range(2), repeat=2):
        marks = np.arange(bins).reshape(-1, *[1] * (1 - axis)) + shift
        edge = b.op("Add", b.op("Mul", marks, _along(b, step, axis)), _along(b, start, axis))
        edge = b.op("Max", b.op("Ceil" if shift else "Floor", edge), 0)
        edges.append(b.op("Min", edge, b.cast(b.size(s.x, 2 + axis))))
    top, bottom, left, right = edges
    planes = b.affine(b.unsqueeze(images, 2), layer.channel_sets)
    planes = b.op("Add", planes, np.arange(layer.channel_sets).reshape(layer.grid))
    strips = (
        b.op("Sub", _rows(b, table, planes, row, right), _rows(b, table, planes, row, left))
        for row in (bottom, top)
    )
    cells = b.op("Max", b.op("Mul", b.op("Sub", bottom, top), b.op("Sub", right, left)), 1)
    means = b.op("Div", b.cast(b.op("Sub", *strips)), b.unsqueeze(cells, 3))
    return b.op("Transpose", means, perm=[0, 3, 1, 2])


def _sample(
    b: Builder, table: str, planes: str, positions: Sequence[str], reach: float, beyond: Operand
) -> str:
    """Reads a table (planes, H, W, C) between its cells, at positions down and across.

    They give 0 from further than `reach` before the first cell, or `beyond` after the last.
    """
    axes = []
    for axis, position in enumerate(positions, 1):
        last = b.affine(b.cast(b.size(table, axis)), 1, -1)
        is_near = b.op("LessOrEqual", b.op("Sub", position, last), beyond)
        counts = b.cast(b.op("And", b.op("GreaterOrEqual", position, -reach), is_near))
        position = b.op("Min", b.op("Max", position, 0), last)
        low = b.op("Floor", position)
        share = b.op("Mul", b.op("Sub", position, low), counts)
        high = b.op("Min", b.affine(low, 1, 1), last)
        axes.append([(low, b.op("Sub", counts, share)), (high, share)])
    terms = (
        b.op(
            "Mul", _rows(b, table, planes, row, column), b.unsqueeze(b.op("Mul", down, across), -1)
        )
        for (row, down), (column, across) in itertools.product(*axes)
    )
    return b.op("Sum", *terms)


@converts(GridROIAlign, ROIWarping)
def one_sample_a_bin(b: Builder, s: Site[GridROIAlign | ROIWarping]) -> str:
    layer, (images, *corners) = s.layer, _regions(b, s)
    start, end = (b.affine(corner, layer.spatial_scale) for corner in corners)
    if isinstance(layer, ROIWarping):
        start = _round(b, start)
        length = b.op("Max", b.op("Sub", _round(b, end), start), 0)
    else:
        start, end = b.affine(start, 1, -0.5), b.affine(end, 1, -0.5)
        length = b.op("Max", b.op("Sub", end, start), 0)
        start = b.op("Where", b.op("Greater", end, start), start, -1)  # off the map
    positions = []
    for axis, bins in enumerate(layer.grid):
        marks = layer.marks(bins, 1).reshape(-1, *[1] * (1 - axis))
        moves = b.op("Mul", marks, _along(b, length, axis))
        positions.append(b.op("Add", _along(b, start, axis), moves))
    table = b.op("Transpose", s.x, perm=[0, 2, 3, 1])
    samples = _sample(b, table, b.unsqueeze(images, 2), positions, layer.reach, layer.reach)
    return b.op("Transpose", samples, perm=[0, 3, 1, 2])


@converts(DeformableConvolution)
def deformable_convolution(b: Builder, s: Site[DeformableConvolution]) -> str:
    """The samples, with a channel for each tap, and then a 1x1 convolution."""
    layer, window, moves = s.layer, s.layer.plain.window, s.bottoms[1]
    channels, size = s.shape[1] // layer.sets, b.slice(b.op("Shape", moves), 0, 2)
    table = b.reshape(s.x, (None, channels, b.slice(b.op("Shape", s.x), 0, 2)))
    table = b.op("Transpose", table, perm=[0, 2, 3, 1])
    by_tap, positions = b.reshape(moves, (None, window.taps, 2, size)), []
    for axis, first in enumerate(layer.rest_positions((1, 1), np.float32, np)):
        cells = b.affine(b.count_to(b.size(moves, 2 + axis)), window.stride[axis])
        rest = b.op("Add", cells if axis else b.unsqueeze(cells, 1), first)
        positions.append(b.op("Add", rest, b.op("Gather", by_tap, b.ints(axis), axis=2)))
    planes = b.unsqueeze(b.count_to(b.size(table, 0)), 1, 2, 3)
    samples = _sample(b, table, planes, positions, 0, np.nextafter(np.float32(1), 0))
    columns = b.op("Transpose", samples, perm=[0, 4, 1, 2, 3])
    columns = b.reshape(columns, (None, s.shape[1] * window.taps, size))
    weights = s.params[0].reshape(len(s.params[0]), -1, 1, 1)
    return b.op("Conv", columns, weights, *s.params[1:], group=layer.plain.group)


@converts(MaskPooling)
def mask_pooling(b: Builder, s: Site[MaskPooling]) -> str:
    return b.op("Mul", *s.bottoms)


@converts(MaskResize)
def mask_resize(b: Builder, s: Site[MaskResize]) -> str:
    if s.has_free_size:
        raise NotExportable("its weights would be others")
    down, across = s.layer.matrices(s.shape, np.float32, np)
    return b.op("MatMul", down, b.op("MatMul", s.x, across.T))
