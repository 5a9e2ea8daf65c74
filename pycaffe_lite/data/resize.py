"""OpenCV's bilinear resizing of byte images. Pillow's differs: it smooths when it shrinks."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from pycaffe_lite.data.images import Pixels

_ONE = 2048  # OpenCV's weights have 11 fractional bits


def resize(pixels: Pixels, height: int, width: int) -> Pixels:
    """Each output pixel i mixes the two nearest to (i + 0.5) * old / new - 0.5, on each axis."""
    if pixels.shape[:2] == (height, width):
        return pixels
    if pixels.strides[2] < 0:  # BGR as a reversed view of RGB: work in the order of memory
        return resize(pixels[:, :, ::-1], height, width)[:, :, ::-1]
    channels = pixels.shape[2]
    top, bottom, down = _neighbours(pixels.shape[0], height)
    left, right, across = _neighbours(pixels.shape[1], width)
    # Rows are flat, with the channels among the columns, so that NumPy's inner loops are long.
    left, right = (
        (side[:, None] * channels + np.arange(channels)).ravel() for side in (left, right)
    )
    across = np.repeat(across, channels)
    total = np.full((height, width * channels), 2, np.int32)
    for rows, weights in ((top, _ONE - down), (bottom, down)):
        lines = pixels[rows].reshape(height, -1)
        mixed = lines.take(left, axis=1) * (_ONE - across)
        mixed += lines.take(right, axis=1) * across
        # OpenCV drops low bits at these three points; doing the same gives its very bytes.
        mixed >>= 4
        mixed *= weights[:, None]
        mixed >>= 16
        total += mixed
    total >>= 2
    return total.astype(np.uint8).reshape(height, width, channels)


def _neighbours(old: int, new: int) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.int32]]:
    """For each output index: the source index before it, the one after, and the latter's weight."""
    centers = ((np.arange(new) + 0.5) * (old / new) - 0.5).astype(np.float32)
    before = np.floor(centers)
    weights = np.rint((centers - before) * _ONE).astype(np.int32)
    index = before.astype(np.intp)
    return index.clip(0, old - 1), (index + 1).clip(0, old - 1), weights
