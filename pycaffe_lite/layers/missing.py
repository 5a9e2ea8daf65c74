"""What stands for a layer that we lack, in a net that is only described."""

from __future__ import annotations

from collections.abc import Sequence

from pycaffe_lite.core.arrays import Shape
from pycaffe_lite.layers.base import Layer


class Missing(Layer):
    bottom_count = top_count = (0, None)
    differentiable = False

    @property
    def keeps_shapes(self) -> bool:
        """Its tops' shapes are known only if it works in place."""
        return bool(self.spec.top) and self.spec.top == self.spec.bottom[: len(self.spec.top)]

    def setup(self, bottoms: Sequence[Shape]) -> None:
        self.spec.ClearField("param")
        self.spec.ClearField("blobs")

    def infer_shapes(self, bottoms: Sequence[Shape]) -> list[Shape]:
        return list(bottoms)
