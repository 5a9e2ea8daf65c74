"""Parameter."""

from __future__ import annotations

from collections.abc import Sequence

from pycaffe_lite.core.arrays import Array, Shape
from pycaffe_lite.core.context import Context
from pycaffe_lite.layers.base import Layer, Param, register


@register("Parameter")
class Parameter(Layer):
    """Shows a learnable blob, zero at first unless it has a `blob_filler`, as its top."""

    bottom_count = (0, 0)
    backward_reads = ()

    def setup(self, bottoms: Sequence[Shape]) -> list[Param]:
        filler = self.spec.parameter_param.blob_filler
        return [Param(shape, filler) for shape in self.infer_shapes(bottoms)]

    def infer_shapes(self, bottoms: Sequence[Shape]) -> list[Shape]:
        return [tuple(self.spec.parameter_param.shape.dim)]

    def forward(self, bottoms: Sequence[Array], tops: Sequence[Array], ctx: Context) -> None:
        tops[0][...] = ctx.params[0]

    def backward(
        self,
        bottoms: Sequence[Array],
        tops: Sequence[Array],
        top_diffs: Sequence[Array],
        bottom_diffs: Sequence[Array | None],
        ctx: Context,
    ) -> None:
        if (diff := ctx.param_diffs[0]) is not None:
            diff += top_diffs[0]
