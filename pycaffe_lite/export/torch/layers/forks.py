"""The forks' layers that are one call in PyTorch."""

from __future__ import annotations

from pycaffe_lite.export.part import NotExportable
from pycaffe_lite.export.torch.site import Site, call, converts, number
from pycaffe_lite.layers.forks.channels import ChannelNorm, ChannelScale
from pycaffe_lite.layers.forks.constrained import FaceInnerProduct
from pycaffe_lite.layers.forks.crops import CropCenter, Margins, Padding
from pycaffe_lite.layers.forks.flip import Flip
from pycaffe_lite.layers.forks.normalize import UnitNormalize
from pycaffe_lite.layers.forks.unpooling import Unpooling


@converts(Flip)
def flip(s: Site[Flip]) -> str:
    return call("{0}.flip", s.layer.axes(s.shape))


@converts(CropCenter, Padding)
def margins(s: Site[Margins]) -> str:
    return call("F.pad", "{0}", [n for ends in reversed(s.layer.margins(s.shape)) for n in ends])


@converts(UnitNormalize)
def unit_normalize(s: Site[UnitNormalize]) -> list[str]:
    layer, rank = s.layer, len(s.node.top_shapes[0])
    x = "{0}" if rank == s.rank else f"{{0}}[...{', None' * (rank - s.rank)}]"
    axes = tuple(range(1, rank)) if layer.across_spatial else 1
    sums = f"{x}.{'abs' if layer.norm == 'L1' else 'square'}().sum({axes}, keepdim=True)"
    norms = f"({sums} + {number(layer.eps)})" + ".sqrt()" * (layer.norm == "L2")
    return [f"{x} / {norms}", norms + f"[...{', None' * (4 - rank)}]" * (rank < 4)]


@converts(FaceInnerProduct)
def face_inner_product(s: Site[FaceInnerProduct]) -> str:
    layer = s.layer
    params = [
        s.parameter(*pair) for pair in zip(s.params, ("weight", "bias")[not layer.has_weights :])
    ]
    w, *bias = params if layer.has_weights else ["{1}.flatten(1)", *params]
    w += ".T" * layer.transpose
    return call(
        "F.linear",
        f"{{0}}.flatten({layer.axis})",
        f"F.normalize({w})" if layer.normalize else w,
        *bias,
    )


@converts(ChannelScale)
def channel_scale(s: Site[ChannelScale]) -> str:
    is_on = s.layer.spec.channel_scale_param.do_forward
    return "{0} * {1}.reshape_as({0}[:, :1])" if is_on else "{0}"


@converts(ChannelNorm)
def channel_norm(s: Site[ChannelNorm]) -> str:
    return "{0}.norm(dim=1, keepdim=True)"


@converts(Unpooling)
def unpooling(s: Site[Unpooling]) -> str:
    if s.layer.method != "MAX" or len(s.bottoms) < 2:
        raise NotExportable("PyTorch unpools only by a mask")
    return call("unpool", "{0}", "{1}", s.layer.size)
