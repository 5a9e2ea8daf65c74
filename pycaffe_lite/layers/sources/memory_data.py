"""MemoryData: batches from the caller's arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pycaffe_lite.core.arrays import Shape
from pycaffe_lite.core.errors import DataError, DefinitionError, ShapeError, warn
from pycaffe_lite.data.batch import Batch
from pycaffe_lite.data.sampling import Place
from pycaffe_lite.layers.base import SourceLayer, register

_SIZES = ("batch_size", "channels", "height", "width")


@register("MemoryData")
class MemoryData(SourceLayer):
    """Goes round the arrays of `Net.set_input_arrays`, and sees later changes to them.

    As in Caffe, the label top is (N) at first and (N, 1, 1, 1) after a pass.
    """

    top_count = (2, 2)

    def setup(self, bottoms: Sequence[Shape]) -> None:
        param = self.spec.memory_data_param
        self.shape: Shape = tuple(param.dim) or tuple(getattr(param, name) for name in _SIZES)
        for name, size in zip(["dim"] * len(param.dim) or _SIZES, self.shape):
            if size < 1:
                raise DefinitionError(
                    self.where.at(name), f"set {name} in memory_data_param to 1 or more"
                )
        self.arrays: tuple[NDArray[Any], NDArray[Any]] | None = None
        self.row = 0

    def infer_shapes(self, bottoms: Sequence[Shape]) -> list[Shape]:
        return [self.shape, self.shape[:1]]

    def set_arrays(self, data: ArrayLike, labels: ArrayLike) -> None:
        """Starts over on these arrays. They are kept, not copied, whatever their type or order."""
        images, classes = np.asarray(data), np.asarray(labels)
        for name, array in (("data", images), ("labels", classes)):
            if array.dtype.kind not in "fiub":
                raise DataError(self.where, f"the {name} must be numbers, not {array.dtype}")
        batch_size, *image_shape = self.shape
        if images.shape[1:] != self.shape[1:]:
            expected = ", ".join(map(str, image_shape))
            raise ShapeError(
                self.where,
                f"the data has shape {images.shape}, but must be (N, {expected}): "
                "rows, channels, height, width",
            )
        rows = len(images)
        if classes.shape[:1] != (rows,) or classes.size != rows:
            raise ShapeError(
                self.where, f"the labels have shape {classes.shape}, but must be ({rows},)"
            )
        if not rows or rows % batch_size:
            raise ShapeError(
                self.where,
                f"the arrays have {rows} rows; give a multiple of batch_size, {batch_size}",
            )
        if self.spec.HasField("transform_param"):
            warn(self.where.at("transform_param"), "arrays are not transformed, as in Caffe")
        self.arrays, self.row = (images, classes), 0

    def next_batch(self) -> Batch:
        if self.arrays is None:
            raise DataError(self.where, "call net.set_input_arrays(data, labels) first")
        rows = slice(self.row, self.row + self.shape[0])
        data, labels = (np.ascontiguousarray(array[rows], np.float32) for array in self.arrays)
        self.row = rows.stop % len(self.arrays[0])
        return [data, labels.reshape(-1, 1, 1, 1)]

    def tell(self) -> Place:
        return Place(0, self.row)

    def seek(self, place: Place) -> None:
        """Without arrays there is nowhere to go: `set_arrays` always starts over."""
        if self.arrays is not None:
            self.row = (place.rows - place.rows % self.shape[0]) % len(self.arrays[0])

    def close(self) -> None:
        self.arrays = None
