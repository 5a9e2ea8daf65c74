"""Layers that normalise, scale or shift."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pycaffe_lite.core.arrays import HostArray
from pycaffe_lite.export.onnx.builder import Builder, Operand
from pycaffe_lite.export.onnx.registry import Site, converts
from pycaffe_lite.layers.batch_norm import BatchNorm
from pycaffe_lite.layers.lrn import LRN
from pycaffe_lite.layers.mvn import MVN
from pycaffe_lite.layers.scale import Bias, Scale
from pycaffe_lite.layers.softmax import Softmax


class Normalisation(NamedTuple):
    """gamma * (x - mean) / sqrt(variance + eps) + beta, with a stored value for each channel."""

    x: str
    gamma: HostArray
    beta: HostArray
    mean: HostArray
    variance: HostArray
    eps: float

    def emit(self, b: Builder) -> str:
        vectors = [array.ravel() for array in (self.gamma, self.beta, self.mean, self.variance)]
        y = b.op("BatchNormalization", self.x, *vectors, epsilon=self.eps)
        b.normalisations[y] = self
        return y


def standardise(b: Builder, x: str, axes: Sequence[int], eps: float) -> str:
    """(x - mean) / sqrt(variance + eps), by the statistics of x itself over these axes."""
    centred = b.op("Sub", x, b.op("ReduceMean", x, axes=axes))
    variance = b.op("ReduceMean", b.op("Mul", centred, centred), axes=axes)
    return b.op("Div", centred, b.op("Sqrt", b.op("Add", variance, eps)))


def scale_channels(b: Builder, x: str, rank: int, gamma: HostArray, beta: HostArray) -> str:
    shape = (-1, *[1] * (rank - 2))
    return b.op("Add", b.op("Mul", x, gamma.reshape(shape)), beta.reshape(shape))


@converts(BatchNorm)
def batch_norm(b: Builder, s: Site[BatchNorm]) -> str:
    layer = s.layer
    mean, variance, weight, *learned = s.params
    gamma, beta = learned or (np.ones_like(mean), np.zeros_like(mean))
    x = s.x if s.rank > 1 else b.reshape(s.x, (None, 1))
    if layer.use_global_stats:
        factor = np.float32(1 if learned else 1 / weight[0] if weight[0] else 0)
        y = Normalisation(x, gamma, beta, mean * factor, variance * factor, layer.eps).emit(b)
    else:
        y = standardise(b, x, [0, *range(2, s.rank)], layer.eps)
        y = scale_channels(b, y, s.rank, gamma, beta) if learned else y
    return y if s.rank > 1 else b.reshape(y, s.dims)


@converts(Scale)
def scale(b: Builder, s: Site[Scale]) -> str:
    """After a BatchNorm, the two become the one operator that ONNX has for both."""
    layer, before = s.layer, b.normalisations.get(s.x)
    per_channel = len(s.bottoms) == 1 and s.params[0].shape == s.shape[1:2]
    if before and per_channel and layer.first_axis(s.bottom_shapes) == 1:
        gamma, beta = s.params[0], s.params[1] if layer.bias_term else 0
        return before._replace(
            gamma=before.gamma.ravel() * gamma, beta=before.beta.ravel() * gamma + beta
        ).emit(b)
    y = b.op("Mul", s.x, _aligned(b, s, (s.bottoms[1:] or s.params)[0]))
    return b.op("Add", y, _aligned(b, s, s.params[-1])) if layer.bias_term else y


@converts(Bias)
def bias(b: Builder, s: Site[Bias]) -> str:
    return b.op("Add", s.x, _aligned(b, s, (s.bottoms[1:] or s.params)[0]))


def _aligned(b: Builder, s: Site[Scale | Bias], operand: str | HostArray) -> Operand:
    """Caffe aligns an operand at `axis`, and ONNX at the last axis, so it gets trailing 1s."""
    rank = len(s.bottom_shapes[1]) if isinstance(operand, str) else operand.ndim
    missing = s.rank - s.layer.first_axis(s.bottom_shapes) - rank if rank else 0
    if isinstance(operand, str):
        return b.unsqueeze(operand, *range(rank, rank + missing))
    return operand.reshape(operand.shape + (1,) * missing)


@converts(LRN)
def lrn(b: Builder, s: Site[LRN]) -> str:
    layer = s.layer
    if layer.across_channels and min(layer.alpha, layer.beta) > 0 and not b.for_speed:
        return b.op("LRN", s.x, size=layer.size, alpha=layer.alpha, beta=layer.beta, bias=layer.k)
    return spelled_out_lrn(b, s)


def spelled_out_lrn(b: Builder, s: Site[LRN]) -> str:
    """x * (k + alpha * mean(x^2))^-beta."""
    layer, squares = s.layer, b.op("Mul", s.x, s.x)
    if layer.across_channels:  # the sums are a 1x1 convolution with a band matrix
        channels = np.arange(s.shape[1])
        band = abs(channels[:, None] - channels) <= layer.size // 2
        filters = band[:, :, None, None] * (layer.alpha / layer.size)
        base = b.op("Conv", squares, filters, np.full(len(band), layer.k))
    else:
        region = {"kernel_shape": [layer.size] * 2, "pads": [layer.size // 2] * 4}
        means = b.op("AveragePool", squares, count_include_pad=1, **region)
        base = b.affine(means, layer.alpha, layer.k)
    if layer.beta != 0.75:
        return b.op("Mul", s.x, b.op("Pow", base, -layer.beta))
    root = b.op("Sqrt", base)
    return b.op("Div", s.x, b.op("Mul", root, b.op("Sqrt", root)))


@converts(MVN)
def mvn(b: Builder, s: Site[MVN]) -> str:
    layer, x = s.layer, b.unsqueeze(s.x, *range(s.rank, 4))
    axes = range(1 if layer.across_channels else 2, max(s.rank, 4))
    y = b.op("Sub", x, b.op("ReduceMean", x, axes=axes))
    if not layer.normalize_variance:
        return y
    std = b.op("Sqrt", b.op("ReduceMean", b.op("Mul", y, y), axes=axes))
    return b.op("Div", y, b.op("Add", std, layer.eps))


@converts(Softmax)
def softmax(b: Builder, s: Site[Softmax]) -> str:
    return b.op("Softmax", s.x, axis=s.layer.axis % s.rank)
