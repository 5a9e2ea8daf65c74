"""Layers that slide a window over maps, or resize them."""

from __future__ import annotations

from pycaffe_lite.export.part import NotExportable
from pycaffe_lite.export.torch.site import Site, call, converts, reshaped, sizes
from pycaffe_lite.layers.convolution import Convolution, Deconvolution
from pycaffe_lite.layers.forks.interp import Interp
from pycaffe_lite.layers.forks.upsample import Upsample
from pycaffe_lite.layers.forks.volumes import Convolution3D, DilatedPooling, Pooling3D
from pycaffe_lite.layers.pool_methods import pooled_size
from pycaffe_lite.layers.pooling import Pooling
from pycaffe_lite.layers.spp import SPP

_METHODS = {"MAX": '"max"', "AVE": '"mean"', "STOCHASTIC": '"stochastic"'}


@converts(Convolution, Convolution3D, Deconvolution)
def convolution(s: Site[Convolution | Deconvolution]) -> list[str]:
    layer, window, axis = s.layer, s.layer.window, s.layer.axis
    if not 1 <= window.rank <= 3:
        raise NotExportable("PyTorch convolves along one to three axes")
    constructor = call(
        f"nn.Conv{'Transpose' * isinstance(layer, Deconvolution)}{window.rank}d",
        s.shape[axis],
        s.node.top_shapes[0][axis],
        sizes(window.kernel),
        stride=(sizes(window.stride), 1),
        padding=(sizes(window.pad), 0),
        dilation=(sizes(window.dilation), 1),
        groups=(layer.group, 1),
        bias=(len(s.params) > 1, True),
    )
    params = [s.params[0], *(reshaped(bias, -1) for bias in s.params[1:])]
    module = s.module(constructor, "", **dict(zip(("weight", "bias"), params)))
    if axis <= 1:
        return [f"{module}({x})" for x in s.bottoms]
    return [
        f"{module}({x}.flatten(0, {axis - 1})).unflatten(0, {x}.shape[:{axis}])" for x in s.bottoms
    ]


@converts(Pooling, Pooling3D, DilatedPooling)
def pooling(s: Site[Pooling]) -> str:
    """PyTorch's own rounds as Caffe's does, unless a window can lie beyond the input."""
    layer, window, has_mask = s.layer, s.layer.window(s.shape), len(s.node.outputs) > 1
    if max(window.dilation) > 1:
        raise NotExportable("PyTorch's dilated pooling has other edges")
    if pooled_size(window, s.shape[2:], layer.round_up) != s.node.top_shapes[0][2:]:
        raise NotExportable("its last window starts beyond the input")
    kind, mask = {"MAX": "max", "AVE": "avg"}.get(layer.method), (has_mask, False)
    if kind and (layer.global_pooling or _is_all_but_global(s)):
        return call(f"F.adaptive_{kind}_pool{window.rank}d", "{0}", 1, return_indices=mask)
    ceil_mode = layer.round_up and max(window.stride) > 1
    is_usual = all(
        2 * pad <= kernel
        and (kernel >= stride or not ceil_mode)
        and (size >= kernel or s.rank == 4)
        for size, kernel, stride, pad in zip(s.shape[2:], window.kernel, window.stride, window.pad)
    )
    if kind and is_usual:
        return call(
            f"F.{kind}_pool{window.rank}d",
            "{0}",
            sizes(window.kernel),
            stride=(sizes(window.stride), sizes(window.kernel)),
            padding=(sizes(window.pad), 0),
            ceil_mode=(ceil_mode, False),
            return_indices=mask,
        )
    if has_mask:
        raise NotExportable("PyTorch has no mask for a pad above half the kernel, or a wide stride")
    geometry = "{0}.shape[2:]" if layer.global_pooling else window.kernel, window.stride, window.pad
    return call("pool", "{0}", _METHODS[layer.method], *geometry, ceil_mode=(layer.round_up, True))


def _is_all_but_global(s: Site[Pooling]) -> bool:
    """Whether the window is the whole map, and an InnerProduct lets the map have no other size."""
    window, node = s.layer.window(s.shape), s.node
    if window.kernel != s.shape[2:] or any(window.pad) or max(window.stride) > 1:
        return False
    while (reader := node.outputs[0].reader) is not None:
        node = s.part.graph.nodes[reader]
        if node.layer.type not in ("Dropout", "Flatten"):
            return node.layer.type == "InnerProduct" and node in s.part.nodes
    return False


@converts(SPP)
def spp(s: Site[SPP]) -> str:
    return call("pyramid", "{0}", s.layer.height, _METHODS[s.layer.method])


@converts(Interp)
def interp(s: Site[Interp]) -> str:
    layer, (before, after) = s.layer, s.layer.cut
    cut = f"{before or ''}:{-after or ''}"
    x = f"{{0}}[..., {cut}, {cut}]" if before or after else "{0}"
    scaling = f" // {layer.shrink}" * (layer.shrink > 1) + f" * {layer.zoom}" * (layer.zoom > 1)
    scaled = f"[(n - 1){scaling} + 1 for n in {x}.shape[2:]]"
    size = "{1}.shape[2:]" if len(s.bottoms) == 2 else layer.size or scaled
    return f'F.interpolate({x}, {size}, mode="bilinear", align_corners=True)'


@converts(Upsample)
def upsample(s: Site[Upsample]) -> str:
    layer = s.layer
    if not layer.unpools:
        return f"F.interpolate({{0}}, scale_factor={sizes(layer.scales)})"
    height, width = (
        f"{{0}}.shape[{axis}] * {scale}" + " - 1" * trim
        for axis, scale, trim in zip((2, 3), layer.scales, layer.trims)
    )
    return call("unpool", "{0}", "{1}", layer.size or f"({height}, {width})")
