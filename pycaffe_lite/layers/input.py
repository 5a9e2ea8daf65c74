"""Input: blobs that the user fills."""

from __future__ import annotations

from collections.abc import Sequence

from pycaffe_lite.core.arrays import Shape
from pycaffe_lite.core.errors import DefinitionError
from pycaffe_lite.data.batch import Batch
from pycaffe_lite.layers.base import SourceLayer, register


@register("Input")
class Input(SourceLayer):
    """Tops that the user fills. It takes one shape for all, one for each, or none."""

    top_count = (1, None)

    def infer_shapes(self, bottoms: Sequence[Shape]) -> list[Shape]:
        shapes = [tuple(shape.dim) for shape in self.spec.input_param.shape] or [()]
        tops = len(self.spec.top)
        if len(shapes) not in (1, tops):
            raise DefinitionError(
                self.where.at("shape"),
                f"{len(shapes)} shapes for {tops} tops; give one for all, or one for each",
            )
        return shapes * (tops // len(shapes))

    def next_batch(self) -> Batch:
        return ()
