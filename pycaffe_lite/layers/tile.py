"""Tile."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pycaffe_lite.arrays import Array, Shape
from pycaffe_lite.errors import DefinitionError
from pycaffe_lite.layers.base import Layer, register
from pycaffe_lite.layers.context import Context


@register("Tile")
class Tile(Layer):
    """Joins `tiles` copies of the bottom along `axis`."""

    backward_reads = ()

    def setup(self, bottoms: Sequence[Shape]) -> None:
        self.axis: int = self.spec.tile_param.axis
        self.tiles: int = self.spec.tile_param.tiles
        if self.tiles < 1:
            raise DefinitionError(self.where.at("tiles"), "tile_param needs tiles of 1 or more")

    def infer_shapes(self, bottoms: Sequence[Shape]) -> list[Shape]:
        (shape,) = bottoms
        axis = self.resolve_axis(self.axis, shape)
        return [(*shape[:axis], shape[axis] * self.tiles, *shape[axis + 1 :])]

    def forward(self, bottoms: Sequence[Array], tops: Sequence[Array], ctx: Context) -> None:
        outer, inner = self._counts(bottoms[0].shape)
        tops[0].reshape(outer, self.tiles, inner)[...] = bottoms[0].reshape(outer, 1, inner)

    def backward(
        self,
        bottoms: Sequence[Array],
        tops: Sequence[Array],
        top_diffs: Sequence[Array],
        bottom_diffs: Sequence[Array | None],
        ctx: Context,
    ) -> None:
        if (dx := bottom_diffs[0]) is not None:
            outer, inner = self._counts(dx.shape)
            top_diffs[0].reshape(outer, self.tiles, inner).sum(1, out=dx.reshape(outer, inner))

    def _counts(self, shape: Shape) -> tuple[int, int]:
        return math.prod(shape[: self.axis]), math.prod(shape[self.axis :])
