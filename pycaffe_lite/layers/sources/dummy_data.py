"""DummyData: tops made by fillers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from pycaffe_lite.core.arrays import Shape
from pycaffe_lite.core.blob import check_shape
from pycaffe_lite.core.errors import DefinitionError
from pycaffe_lite.data.batch import Batch
from pycaffe_lite.data.sampling import Place, new_seed
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.layers import fillers
from pycaffe_lite.layers.base import SourceLayer, register

Value = TypeVar("Value")
_OLD_FIELDS = ("num", "channels", "height", "width")


@register("DummyData")
class DummyData(SourceLayer):
    """Refills random tops for each pass. Constant ones are filled once, so scripts may set them."""

    top_count = (1, None)

    def setup(self, bottoms: Sequence[Shape]) -> None:
        param = self.spec.dummy_data_param
        if not any(getattr(param, field) for field in _OLD_FIELDS):
            self.shapes = [tuple(shape.dim) for shape in self._for_each_top("shape", param.shape)]
        elif param.shape:
            raise DefinitionError(
                self.where.at("shape"), "give shape or num, channels, height and width, not both"
            )
        else:
            sizes = [self._for_each_top(field, getattr(param, field)) for field in _OLD_FIELDS]
            self.shapes = list(zip(*sizes))
        self.fillers = self._for_each_top(
            "data_filler", param.data_filler or [pb.FillerParameter()]
        )
        for filler, shape in zip(self.fillers, self.shapes):
            check_shape(shape, self.where.at("shape"), "a top")
            fillers.check_filler(filler, shape, self.where.at("data_filler"))
        self.seed, self.shard = new_seed(), self.own_shard()
        self.position = 0

    def infer_shapes(self, bottoms: Sequence[Shape]) -> list[Shape]:
        return list(self.shapes)

    def initial_batch(self) -> Batch:
        return [
            np.broadcast_to(np.float32(filler.value), shape) if filler.type == "constant" else None
            for filler, shape in zip(self.fillers, self.shapes)
        ]

    def next_batch(self) -> Batch:
        draw = self.position + 1 + self.shard.rank
        self.position += self.shard.ranks
        return [
            None
            if filler.type == "constant"
            else fillers.fill(filler, shape, np.random.default_rng((self.seed, draw, top)))
            for top, (filler, shape) in enumerate(zip(self.fillers, self.shapes))
        ]

    def tell(self) -> Place:
        return Place(self.seed, self.position)  # its tops need not have rows, so a pass is one

    def seek(self, place: Place) -> None:
        self.seed, self.position = place

    def _for_each_top(self, field: str, values: Sequence[Value]) -> list[Value]:
        tops = len(self.spec.top)
        if len(values) not in (1, tops):
            raise DefinitionError(
                self.where.at(field),
                f"dummy_data_param gives {field} {len(values)} times; "
                f"give it once, or once for each of the {tops} top(s)",
            )
        return list(values) * (tops // len(values))
