"""Turns an image into what a classifier takes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pycaffe_lite.core.arrays import HostArray, Shape
from pycaffe_lite.data.images import Pixels, read_image
from pycaffe_lite.data.resize import resize

#: timm scores its model on this central share of each image's shorter side.
_CROPPED_SHARE = 0.95


@dataclass(frozen=True)
class Preparation:
    """x = scale * (pixels - mean), on pixels from 0 to 255, as in Caffe's data layers."""

    #: (channels, height, width).
    shape: Shape
    mean: HostArray
    scale: float = 1.0
    rgb: bool = False
    #: Whether to cut the centre out as timm does, or else to squeeze the whole image as Caffe does.
    centre: bool = False

    def read(self, path: str) -> HostArray:
        channels, height, width = self.shape
        pixels = read_image(path, "color" if channels == 3 else "gray")
        pixels = _centre(pixels, height) if self.centre else resize(pixels, height, width)
        planes = pixels.transpose(2, 0, 1)
        return ((planes[::-1] if self.rgb else planes) - self.mean) * np.float32(self.scale)


def _centre(pixels: Pixels, size: int) -> Pixels:
    """Resizes only the part that is kept, so that a long, thin image takes no more memory."""
    from PIL import Image

    height, width = pixels.shape[:2]
    side = min(height, width) * _CROPPED_SHARE
    box = ((width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2)
    image = Image.fromarray(np.ascontiguousarray(pixels))
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, box))
