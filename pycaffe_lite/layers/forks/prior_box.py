"""PriorBox, from SSD."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from pycaffe_lite.core.arrays import Array, Shape
from pycaffe_lite.core.context import Context
from pycaffe_lite.core.errors import DefinitionError
from pycaffe_lite.layers.base import Layer, register
from pycaffe_lite.layers.forks.checks import map_size, require_positive

_DEFAULT_VARIANCE = 0.1
_SAME_RATIO = 1e-6


@register("PriorBox")
class PriorBox(Layer):
    """The boxes that SSD starts from, around the centre of each cell of bottom 0.

    Only the shapes of the bottoms count: the map's, and the image's. The top is (1, 2, 4 * boxes).
    Row 0 holds xmin, ymin, xmax and ymax as fractions of the image, and row 1 their variances.
    """

    bottom_count = (1, 2)
    in_place = False
    differentiable = False
    backward_reads = ()

    def setup(self, bottoms: Sequence[Shape]) -> None:
        param = self.spec.prior_box_param
        self.clip: bool = param.clip
        self.offset: float = param.offset
        #: Height and width in pixels, or None if the bottoms decide.
        self.image_size = self._read_pair("img_size", "img")
        self.step = self._read_pair("step", "step")
        if self.image_size is None and len(bottoms) < 2:
            raise DefinitionError(self.where, "give the image as a second bottom, or set img_size")
        variances = list(param.variance) or [_DEFAULT_VARIANCE]
        require_positive(self.where, "variance", *variances)
        if len(variances) not in (1, 4):
            raise DefinitionError(
                self.where.at("variance"), f"there are {len(variances)} variances; give 1 or 4"
            )
        self.variances = np.resize(np.array(variances, np.float32), 4)
        sizes = np.array(list(self._sizes()), np.float32)
        #: For each box of a cell, its corners' distances from the centre in pixels.
        self.corners = np.hstack([-sizes, sizes]) / np.float32(2)

    def _read_pair(self, name: str, stem: str) -> tuple[float, float] | None:
        param = self.spec.prior_box_param
        present = {field.name for field, _ in param.ListFields()}
        height, width = f"{stem}_h", f"{stem}_w"
        if not present & {height, width}:
            if name not in present:
                return None
            height = width = name
        elif name in present:
            raise DefinitionError(
                self.where.at(name), f"give {name}, or {height} and {width}, not both"
            )
        for field in height, width:
            require_positive(self.where, field, getattr(param, field))
        return getattr(param, height), getattr(param, width)

    def _ratios(self) -> list[float]:
        """The aspect ratios other than 1, without repeats."""
        param = self.spec.prior_box_param
        ratios = [1.0]
        for ratio in param.aspect_ratio:
            require_positive(self.where, "aspect_ratio", ratio)
            if all(abs(ratio - other) >= _SAME_RATIO for other in ratios):
                ratios += [ratio, 1 / ratio] if param.flip else [ratio]
        return ratios[1:]

    def _sizes(self) -> Iterator[tuple[float, float]]:
        """Each box's width and height. The fork cuts min_size and max_size to whole pixels."""
        least, most = self.spec.prior_box_param.min_size, self.spec.prior_box_param.max_size
        require_positive(self.where, "min_size", *least)
        if most and (
            len(most) != len(least) or not all(a < b < math.inf for a, b in zip(least, most))
        ):
            raise DefinitionError(
                self.where.at("max_size"),
                f"max_size is {list(most)}; give a larger value for each min_size, or none",
            )
        for index, side in enumerate(map(int, least)):
            yield side, side
            if most:
                between = math.sqrt(side * int(most[index]))
                yield between, between
            for ratio in self._ratios():
                yield side * math.sqrt(ratio), side / math.sqrt(ratio)

    def infer_shapes(self, bottoms: Sequence[Shape]) -> list[Shape]:
        height, width = map_size(self, 0, bottoms[0])
        if self.image_size is None:
            map_size(self, 1, bottoms[1])
        return [(1, 2, height * width * self.corners.size)]

    def forward(self, bottoms: Sequence[Array], tops: Sequence[Array], ctx: Context) -> None:
        cells = bottoms[0].shape[2:]
        image = self.image_size or bottoms[1].shape[2:]
        steps = self.step or (image[0] / cells[0], image[1] / cells[1])
        top = tops[0].reshape(2, *cells, *self.corners.shape)
        boxes, corners = top[0], ctx.constant(self.corners)
        for axis, columns in enumerate([slice(1, 4, 2), slice(0, 4, 2)]):  # the ys, then the xs
            centres = (ctx.xp.arange(cells[axis], dtype=top.dtype) + self.offset) * steps[axis]
            centres = centres.reshape(-1, *[1] * (3 - axis))
            boxes[..., columns] = (centres + corners[:, columns]) / image[axis]
        if self.clip:
            np.maximum(np.minimum(boxes, 1), 0, out=boxes)
        top[1] = ctx.constant(self.variances)
