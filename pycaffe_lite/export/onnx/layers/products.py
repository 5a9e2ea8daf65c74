"""Layers that multiply by a matrix or by filters."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pycaffe_lite.core.arrays import HostArray
from pycaffe_lite.export.onnx.builder import INT64, Builder
from pycaffe_lite.export.onnx.registry import Site, converts
from pycaffe_lite.export.sizes import Dims
from pycaffe_lite.layers.convolution import Convolution, Deconvolution, Im2col
from pycaffe_lite.layers.embed import Embed
from pycaffe_lite.layers.forks.volumes import Convolution3D
from pycaffe_lite.layers.inner_product import InnerProduct


def merged(dims: Dims) -> int | None:
    """The size of these axes as one."""
    sizes = [size for size in dims if size is not None]
    return math.prod(sizes) if len(sizes) == len(dims) else None


@converts(Convolution, Convolution3D)
def convolution(b: Builder, s: Site[Convolution]) -> list[str]:
    return _slide(b, s, "Conv", s.params, s.layer.group)


@converts(Deconvolution)
def deconvolution(b: Builder, s: Site[Deconvolution]) -> list[str]:
    return _slide(b, s, "ConvTranspose", s.params, s.layer.group)


@converts(Im2col)
def im2col(b: Builder, s: Site[Im2col]) -> list[str]:
    """A convolution of each channel by itself, with one filter for each tap."""
    channels, window = s.shape[s.layer.axis], s.layer.window
    taps = np.tile(np.eye(window.taps, dtype=np.float32), (channels, 1))
    return _slide(b, s, "Conv", [taps.reshape(-1, 1, *window.kernel)], channels)


def _slide(
    b: Builder,
    s: Site[Convolution | Deconvolution | Im2col],
    kind: str,
    params: Sequence[HostArray],
    group: int,
) -> list[str]:
    """ONNX wants exactly one batch axis, and at least one spatial axis."""
    window, axis = s.layer.window, s.layer.axis
    extra = () if window.rank else (1,)
    is_standard = axis == 1 and not extra
    filters, *bias = params
    arrays = filters.reshape(filters.shape + extra), *(values.ravel() for values in bias)
    constants = [b.constant(array) for array in arrays]
    tops = []
    for x, dims, top_dims in zip(s.bottoms, s.bottom_dims, s.top_dims):
        y = b.op(
            kind,
            x if is_standard else b.reshape(x, (merged(dims[:axis]), *dims[axis:], *extra)),
            *constants,
            kernel_shape=window.kernel or extra,
            strides=window.stride or extra,
            dilations=window.dilation or extra,
            pads=2 * (window.pad or (0,)),
            group=group,
        )
        tops.append(y if is_standard else b.reshape(y, top_dims))
    return tops


@converts(InnerProduct)
def inner_product(b: Builder, s: Site[InnerProduct]) -> str:
    axis = s.layer.axis % s.rank
    x = s.x if (s.rank, axis) == (2, 1) else b.op("Flatten", s.x, axis=axis)
    y = b.op("Gemm", x, *s.params, transB=int(not s.layer.transpose))
    return y if axis == 1 else b.reshape(y, s.top_dims[0])


@converts(Embed)
def embed(b: Builder, s: Site[Embed]) -> str:
    table, *bias = s.params
    y = b.op("Gather", table, b.cast(s.x, INT64))
    return b.op("Add", y, *bias) if bias else y
