"""Layers that move, pick or sum up values."""

from __future__ import annotations

import numpy as np

from pycaffe_lite.export.onnx.builder import END, INT64, Builder
from pycaffe_lite.export.onnx.registry import Site, converts
from pycaffe_lite.export.part import NotExportable
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.layers.argmax import ArgMax
from pycaffe_lite.layers.base import Layer
from pycaffe_lite.layers.batch_reindex import BatchReindex
from pycaffe_lite.layers.concat import Concat
from pycaffe_lite.layers.crop import Crop
from pycaffe_lite.layers.forks.crops import AutoCrop
from pycaffe_lite.layers.parameter import Parameter
from pycaffe_lite.layers.reduction import Reduction
from pycaffe_lite.layers.reshape import Flatten, Reshape
from pycaffe_lite.layers.silence import Silence
from pycaffe_lite.layers.slice import Slice
from pycaffe_lite.layers.sources.dummy_data import DummyData
from pycaffe_lite.layers.split import Split
from pycaffe_lite.layers.tile import Tile


@converts(Split, Silence)
def pass_on(b: Builder, s: Site[Layer]) -> list[str]:
    return [s.x] * len(s.top_shapes)


@converts(Parameter)
def parameter(b: Builder, s: Site[Parameter]) -> str:
    return b.constant(s.params[0])


@converts(Flatten, Reshape)
def reshape(b: Builder, s: Site[Flatten | Reshape]) -> str:
    if s.top_dims[0].count(None) < 2:
        return b.reshape(s.x, s.top_dims[0])
    sizes = b.sizes(s.x, s.dims)
    if isinstance(s.layer, Reshape):
        start, stop = s.layer._replaced_axes(s.shape)
        given = s.layer.spec.reshape_param.shape.dim
        middle = [size or sizes[axis] for axis, size in enumerate(given, start)]
    else:
        param = s.layer.spec.flatten_param
        start, stop, middle = param.axis % s.rank, param.end_axis % s.rank + 1, [-1]
    return b.reshape(s.x, [*sizes[:start], *middle, *sizes[stop:]])


@converts(Concat)
def concat(b: Builder, s: Site[Concat]) -> str:
    return b.op("Concat", *s.bottoms, axis=s.layer.axis % s.rank)


@converts(Slice)
def slice_(b: Builder, s: Site[Slice]) -> list[str]:
    axis, points = s.layer.axis % s.rank, s.layer.points
    if not points:
        return b.ops(s.layer.parts, "Split", s.x, axis=axis)
    return [b.slice(s.x, axis, *bounds) for bounds in zip([0, *points], [*points, END])]


@converts(Tile)
def tile(b: Builder, s: Site[Tile]) -> str:
    repeats = [1] * s.rank
    repeats[s.layer.axis] = s.layer.tiles
    return b.op("Tile", s.x, b.ints(repeats))


@converts(Crop, AutoCrop)
def crop(b: Builder, s: Site[Crop]) -> str:
    axes = range(s.layer.spec.crop_param.axis % s.rank, s.rank)
    cuts = s.layer.window(*s.bottom_shapes)[axes.start :]
    starts, stops = b.ints([cut.start for cut in cuts]), b.ints([cut.stop for cut in cuts])
    if None in s.top_dims[0][axes.start :]:
        stops = b.op("Add", starts, b.op("Gather", b.op("Shape", s.bottoms[1]), b.ints(axes)))
    return b.op("Slice", s.x, starts, stops, b.ints(axes))


@converts(BatchReindex)
def batch_reindex(b: Builder, s: Site[BatchReindex]) -> str:
    return b.op("Gather", s.x, b.cast(s.bottoms[1], INT64))


@converts(Reduction)
def reduction(b: Builder, s: Site[Reduction]) -> str:
    axes = range(s.layer.axis % s.rank, s.rank)
    operation = pb.ReductionParameter.ReductionOp.Name(s.layer.operation)
    if operation == "SUM":
        y = b.op("ReduceSum", s.x, b.ints(axes), keepdims=0)
    else:
        kind = {"ASUM": "ReduceL1", "SUMSQ": "ReduceSumSquare", "MEAN": "ReduceMean"}[operation]
        y = b.op(kind, s.x, axes=axes, keepdims=0)
    return b.affine(y, s.layer.coeff)


@converts(ArgMax)
def argmax(b: Builder, s: Site[ArgMax]) -> str:
    layer = s.layer
    x, axis = (b.op("Flatten", s.x), 1) if layer.axis is None else (s.x, layer.axis % s.rank)
    if layer.top_k == 1 and not layer.out_max_val:
        tops = [b.cast(b.op("ArgMax", x, axis=axis, select_last_index=1))]
    else:  # TopK gives a tie to the lower index and Caffe to the higher, so it gets x backwards
        backwards = b.op("Slice", x, *(b.ints([n]) for n in (-1, -END, axis, -1)))
        values, places = b.ops(2, "TopK", backwards, b.ints([layer.top_k]), axis=axis)
        indices = b.cast(b.op("Sub", b.op("Sub", b.size(x, axis), b.ints(1)), places))
        tops = [indices, values] if layer.out_max_val else [indices]
    if layer.axis is not None:
        return tops[-1]
    return b.reshape(b.op("Concat", *tops, axis=1), s.top_dims[0])


@converts(DummyData)
def dummy_data(b: Builder, s: Site[DummyData]) -> list[str]:
    if any(filler.type != "constant" for filler in s.layer.fillers):
        raise NotExportable("it draws random numbers")
    return [b.constant(np.full(shape, f.value)) for shape, f in zip(s.top_shapes, s.layer.fillers)]
