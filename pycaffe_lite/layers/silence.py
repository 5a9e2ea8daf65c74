"""Silence."""

from __future__ import annotations

from collections.abc import Sequence

from pycaffe_lite.core.arrays import Array, Shape
from pycaffe_lite.core.context import Context
from pycaffe_lite.layers.base import Layer, register


@register("Silence")
class Silence(Layer):
    """Keeps its bottoms from being outputs of the net, and gives them a zero gradient."""

    bottom_count = (1, None)
    top_count = (0, 0)
    backward_reads = ()

    def infer_shapes(self, bottoms: Sequence[Shape]) -> list[Shape]:
        return []

    def forward(self, bottoms: Sequence[Array], tops: Sequence[Array], ctx: Context) -> None:
        pass

    def backward(
        self,
        bottoms: Sequence[Array],
        tops: Sequence[Array],
        top_diffs: Sequence[Array],
        bottom_diffs: Sequence[Array | None],
        ctx: Context,
    ) -> None:
        for dx in bottom_diffs:
            if dx is not None:
                dx.fill(0)
