"""What a data layer hands to the net."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pycaffe_lite.arrays import HostArray, Shape


@dataclass(frozen=True)
class RawImages:
    """Images as bytes, and the transformation still to be done, so that a GPU can do it."""

    #: (N, C, H, W), C-contiguous.
    pixels: NDArray[np.uint8]
    #: (N, 3): the crop's first row, its first column, and 1 to mirror.
    windows: NDArray[np.int32]
    #: The height and width after cropping.
    size: tuple[int, int]
    #: (C, H, W) or (C, 1, 1). Pass the same array each time: a GPU keeps its copy of it.
    mean: HostArray | None
    scale: float

    @property
    def shape(self) -> Shape:
        return (*self.pixels.shape[:2], *self.size)

    def transform(self, out: HostArray) -> None:
        """out = (crop - mean) * scale. The mean is read at the source pixel, before mirroring."""
        height, width = self.size
        mean = np.broadcast_to(np.float32(0) if self.mean is None else self.mean,
                               self.pixels.shape[1:])  # fmt: skip
        for image, (row, column, mirror), target in zip(self.pixels, self.windows.tolist(), out):
            crop = np.s_[:, row : row + height, column : column + width]
            np.subtract(image[crop], mean[crop], out=target[:, :, ::-1] if mirror else target)
        if self.scale != 1:
            out *= np.float32(self.scale)


#: One entry for each top: its values, which also give its shape, or None to leave it as it is.
#: The net has copied them by the time that it asks for the next batch.
Batch: TypeAlias = Sequence[NDArray[Any] | RawImages | None]
