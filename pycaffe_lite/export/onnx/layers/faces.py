"""The forks' layers in deploy nets for faces, and those that work across channels."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from pycaffe_lite.export.onnx.builder import Builder
from pycaffe_lite.export.onnx.layers.normalization import scale
from pycaffe_lite.export.onnx.layers.products import inner_product
from pycaffe_lite.export.onnx.registry import Site, converts
from pycaffe_lite.export.part import NotExportable
from pycaffe_lite.layers.forks.channels import ChannelFilter, ChannelNorm, ChannelScale
from pycaffe_lite.layers.forks.class_vectors import lengths
from pycaffe_lite.layers.forks.constrained import FaceInnerProduct, LimitedScale
from pycaffe_lite.layers.forks.normalize import UnitNormalize


@converts(UnitNormalize)
def unit_normalize(b: Builder, s: Site[UnitNormalize]) -> list[str]:
    layer = s.layer
    x = b.unsqueeze(s.x, *range(s.rank, len(s.top_shapes[0])))
    axes = list(range(1, len(s.top_shapes[0]))) if layer.across_spatial else [1]
    if layer.norm == "L1":
        norms = b.op("Add", b.op("ReduceL1", x, axes=axes), layer.eps)
    else:
        norms = b.op("Sqrt", b.op("Add", b.op("ReduceSumSquare", x, axes=axes), layer.eps))
    missing = range(len(s.top_shapes[0]), len(s.top_shapes[-1]))
    return [b.op("Div", x, norms), b.unsqueeze(norms, *missing)][: len(s.top_shapes)]


@converts(FaceInnerProduct)
def face_inner_product(b: Builder, s: Site[FaceInnerProduct]) -> str:
    params: list[Any] = list(s.params)
    if not s.layer.has_weights:
        params.insert(0, b.op("Flatten", s.bottoms[1]))
    elif s.layer.normalize:
        params[0] = params[0] / lengths(params[0], axis=0 if s.layer.transpose else 1)
    return inner_product(b, replace(s, params=params))


@converts(LimitedScale)
def limited_scale(b: Builder, s: Site[LimitedScale]) -> str:
    param, (factor, *bias) = s.layer.spec.scale_param, s.params
    return scale(b, replace(s, params=[np.clip(factor, param.min_value, param.max_value), *bias]))


@converts(ChannelScale)
def channel_scale(b: Builder, s: Site[ChannelScale]) -> str:
    if not s.layer.spec.channel_scale_param.do_forward:
        return s.x
    items, _, *cells = b.sizes(s.x, s.dims)
    return b.op("Mul", s.x, b.reshape(s.bottoms[1], [items, 1, *cells]))


@converts(ChannelNorm)
def channel_norm(b: Builder, s: Site[ChannelNorm]) -> str:
    return b.op("ReduceL2", s.x, axes=[1])


@converts(ChannelFilter)
def channel_filter(b: Builder, s: Site[ChannelFilter]) -> str:
    kept = np.flatnonzero(s.params[0])
    if len(kept) != s.layer.num_output:
        raise NotExportable(f"its mask keeps {len(kept)} channels, and not num_output")
    return b.op("Gather", s.x, b.ints(kept), axis=s.layer.axis)
