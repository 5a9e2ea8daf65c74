"""Dropout."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pycaffe_lite.arrays import Array, Shape
from pycaffe_lite.errors import DefinitionError
from pycaffe_lite.layers.base import Layer, register
from pycaffe_lite.layers.context import Context


@register("Dropout")
class Dropout(Layer):
    """In training y = x / (1 - ratio), or 0 with probability `ratio`. In testing y = x."""

    backward_reads = ()

    def setup(self, bottoms: Sequence[Shape]) -> None:
        self.ratio: float = self.spec.dropout_param.dropout_ratio
        if self.training and not 0 <= self.ratio < 1:
            raise DefinitionError(
                self.where.at("dropout_ratio"),
                f"dropout_ratio must be at least 0 and below 1, not {self.ratio:g}",
            )
        self.random = self.training and self.ratio > 0

    def _apply(self, source: Array, target: Array, ctx: Context) -> None:
        if self.random:
            np.multiply(source, ctx.saved["kept"], out=target)
            target *= 1 / (1 - self.ratio)
        else:
            target[...] = source

    def forward(self, bottoms: Sequence[Array], tops: Sequence[Array], ctx: Context) -> None:
        if self.random:
            ctx.saved["kept"] = ctx.uniform(bottoms[0].shape) >= self.ratio
        self._apply(bottoms[0], tops[0], ctx)

    def backward(
        self,
        bottoms: Sequence[Array],
        tops: Sequence[Array],
        top_diffs: Sequence[Array],
        bottom_diffs: Sequence[Array | None],
        ctx: Context,
    ) -> None:
        if bottom_diffs[0] is not None:
            self._apply(top_diffs[0], bottom_diffs[0], ctx)
