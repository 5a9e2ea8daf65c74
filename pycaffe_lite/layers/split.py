"""Split: one blob for several readers."""

from __future__ import annotations

from collections.abc import Sequence

from pycaffe_lite.core.arrays import Shape
from pycaffe_lite.layers.base import Layer, register


@register("Split")
class Split(Layer):
    """Every top is the bottom, and the bottom's gradient is the sum of theirs."""

    top_count = (1, None)
    in_place = False
    is_view = True
    backward_reads = ()

    def infer_shapes(self, bottoms: Sequence[Shape]) -> list[Shape]:
        return [bottoms[0]] * len(self.spec.top)
