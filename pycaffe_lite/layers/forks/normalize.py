"""Normalize, from SSD."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pycaffe_lite.core.arrays import Array, Shape
from pycaffe_lite.core.context import Context
from pycaffe_lite.core.errors import ShapeError
from pycaffe_lite.layers.base import Layer, Param, register
from pycaffe_lite.layers.shapes import describe_bottom, fold


@register("Normalize")
class Normalize(Layer):
    """y = scale * x / sqrt(sum(x^2) + eps).

    The sum is over each cell's channels, or with `across_spatial` over the whole item. The one
    blob holds a scale for each channel, or with `channel_shared` a single one.
    """

    backward_reads = ("bottom",)

    def setup(self, bottoms: Sequence[Shape]) -> list[Param]:
        param = self.spec.norm_param
        self.across_spatial: bool = param.across_spatial
        self.channel_shared: bool = param.channel_shared
        self.eps: float = param.eps
        self._scale_shape = () if self.channel_shared else bottoms[0][1:2]
        filler = param.scale_filler if param.HasField("scale_filler") else 1.0
        return [Param(self._scale_shape, filler)]

    def infer_shapes(self, bottoms: Sequence[Shape]) -> list[Shape]:
        (shape,) = bottoms
        if len(shape) < 2 or self._scale_shape not in ((), shape[1:2]):
            channels = self._scale_shape[0] if self._scale_shape else "C"
            raise ShapeError(
                self.where, f"{describe_bottom(self, 0, shape)} must be (N, {channels}, ...)"
            )
        return [shape]

    def _sums(self, values: Array) -> Array:
        return values.sum(axis=(1, 2) if self.across_spatial else 1, keepdims=True)

    def _norms(self, x: Array) -> Array:
        return np.sqrt(self._sums(x * x) + self.eps)

    def forward(self, bottoms: Sequence[Array], tops: Sequence[Array], ctx: Context) -> None:
        x, y = fold(bottoms[0], 1), fold(tops[0], 1)
        np.divide(x, self._norms(x), out=y)
        y *= ctx.params[0].reshape(-1, 1)

    def backward(
        self,
        bottoms: Sequence[Array],
        tops: Sequence[Array],
        top_diffs: Sequence[Array],
        bottom_diffs: Sequence[Array | None],
        ctx: Context,
    ) -> None:
        """dx = (g - u * sum(g * u)) / norm, where u = x / norm and g = scale * dy."""
        x, dy = fold(bottoms[0], 1), fold(top_diffs[0], 1)
        norms = self._norms(x)
        unit = x / norms
        if (scale_diff := ctx.param_diffs[0]) is not None:
            scale_diff += (dy * unit).sum(axis=None if self.channel_shared else (0, 2))
        if (dx := bottom_diffs[0]) is not None:
            scaled = dy * ctx.params[0].reshape(-1, 1)
            np.divide(scaled - unit * self._sums(scaled * unit), norms, out=fold(dx, 1))
