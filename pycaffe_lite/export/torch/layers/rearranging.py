"""Layers that move, pick or sum up values."""

from __future__ import annotations

from pycaffe_lite.export.part import NotExportable
from pycaffe_lite.export.torch.site import Site, affine, call, converts
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.layers.argmax import ArgMax
from pycaffe_lite.layers.batch_reindex import BatchReindex
from pycaffe_lite.layers.concat import Concat
from pycaffe_lite.layers.crop import Crop
from pycaffe_lite.layers.forks.crops import AutoCrop
from pycaffe_lite.layers.forks.permute import Permute, ShuffleChannel
from pycaffe_lite.layers.parameter import Parameter
from pycaffe_lite.layers.reduction import Reduction
from pycaffe_lite.layers.reshape import Flatten, Reshape
from pycaffe_lite.layers.slice import Slice
from pycaffe_lite.layers.sources.dummy_data import DummyData
from pycaffe_lite.layers.split import Split
from pycaffe_lite.layers.tile import Tile


@converts(Split)
def split(s: Site[Split]) -> list[str]:
    return ["{0}"] * len(s.node.outputs)


@converts(Parameter)
def parameter(s: Site[Parameter]) -> str:
    return s.parameter(s.params[0])


@converts(DummyData)
def dummy_data(s: Site[DummyData]) -> list[str]:
    if any(filler.type != "constant" for filler in s.layer.fillers):
        raise NotExportable("it draws random numbers")
    tops = zip(s.node.top_shapes, s.layer.fillers)
    return [s.constant(call("torch.full", shape, float(filler.value))) for shape, filler in tops]


@converts(Flatten)
def flatten(s: Site[Flatten]) -> str:
    param = s.layer.spec.flatten_param
    if param.axis % s.rank > param.end_axis % s.rank:  # in Caffe, no axes make one of size 1
        return f"{{0}}.unsqueeze({param.axis % s.rank})"
    return call("{0}.flatten", param.axis, end_dim=(param.end_axis, -1))


@converts(Reshape)
def reshape(s: Site[Reshape]) -> str:
    start, stop = s.layer._replaced_axes(s.shape)
    dims = [*[0] * start, *s.layer.spec.reshape_param.shape.dim]
    parts = [dim or f"{{0}}.shape[{axis}]" for axis, dim in enumerate(dims)]
    parts += [f"{{0}}.shape[{axis}]" for axis in range(stop, s.rank)]
    return call("{0}.reshape", *parts or ["()"])


@converts(Permute)
def permute(s: Site[Permute]) -> str:
    return call("{0}.permute", *s.layer.order(s.shape) or ["()"])


@converts(ShuffleChannel)
def shuffle_channel(s: Site[ShuffleChannel]) -> str:
    return f"{{0}}.unflatten(1, ({s.layer.group}, -1)).transpose(1, 2).flatten(1, 2)"


@converts(Concat)
def concat(s: Site[Concat]) -> str:
    return f"torch.cat([{', '.join(s.bottoms)}], {s.layer.axis})"


@converts(Slice)
def slice_(s: Site[Slice]) -> str:
    if len(s.node.outputs) == 1:
        return "{0}"
    return call("{0}.tensor_split", list(s.layer.points) or s.layer.parts, f"dim={s.layer.axis}")


@converts(Tile)
def tile(s: Site[Tile]) -> str:
    repeats = [1] * s.rank
    repeats[s.layer.axis] = s.layer.tiles
    return call("{0}.repeat", *repeats)


@converts(Crop, AutoCrop)
def crop(s: Site[Crop]) -> str:
    axis = s.layer.spec.crop_param.axis % s.rank
    offsets = [cut.start for cut in s.layer.window(*s.node.bottom_shapes)[axis:]]
    return f"crop({{0}}, {{1}}, axis={axis}, offsets={offsets})"


@converts(BatchReindex)
def batch_reindex(s: Site[BatchReindex]) -> str:
    return "{0}[{1}.long()]"


@converts(Reduction)
def reduction(s: Site[Reduction]) -> str:
    operation = pb.ReductionParameter.ReductionOp.Name(s.layer.operation)
    method = {"SUM": "sum", "ASUM": "abs().sum", "SUMSQ": "square().sum", "MEAN": "mean"}[operation]
    return affine(f"{{0}}.flatten({s.layer.axis}).{method}(-1)", s.layer.coeff)


@converts(ArgMax)
def argmax(s: Site[ArgMax]) -> str:
    layer = s.layer
    if layer.axis is not None:
        return f"top({{0}}, {layer.top_k}, {layer.axis})[{int(layer.out_max_val)}]"
    found = f"top({{0}}.flatten(1), {layer.top_k}, 1)"
    found = f"torch.cat({found}, 1)" if layer.out_max_val else f"{found}[0]"
    return call(f"{found}.reshape", -1, *s.node.top_shapes[0][1:])
