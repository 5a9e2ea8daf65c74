"""Does on the card what a data layer has left undone: resizing, augmentation, crop and mean."""

from __future__ import annotations

import functools

import numpy as np

from pycaffe_lite.backends.cuda.launch import C_TYPES, Kernel, kernel
from pycaffe_lite.backends.cuda.staging import Fetch
from pycaffe_lite.backends.cuda.symbols import Listing
from pycaffe_lite.core.arrays import Array, Device
from pycaffe_lite.data.augmentation import Distortion, distort, rotate
from pycaffe_lite.data.batch import PADDING, RawImages, Resampling


def transform(images: RawImages, out: Array, device: Device, fetch: Fetch) -> None:
    source = images.pixels
    pixels = _resample(source, device, fetch) if isinstance(source, Resampling) else fetch(source)
    mean = None if images.mean is None else device.constant(images.mean)
    kernel("images", "transform", T=C_TYPES[pixels.dtype.name]).over(out.size)(
        pixels, fetch(images.windows), mean, *((1, 1) if mean is None else mean.shape[1:]),
        float(images.scale), out, out.size, *pixels.shape[1:], *images.size,
    )  # fmt: skip


def _resample(work: Resampling, device: Device, fetch: Fetch) -> Array:
    count, channels = work.shape[:2]
    (height, row_entry), (width, column_entry) = work.rows.shape[1:], work.columns.shape[1:]
    pixels = device.xp.empty((count, channels, height, width), np.float32)
    together = 3 if channels == 3 else 1
    resample_kernel(together, work.distortions is not None).over(pixels.size // together)(
        fetch(work.packed, work.spans), fetch(work.layouts), fetch(work.rows), row_entry - 1,
        fetch(work.columns), column_entry - 1,
        None if work.distortions is None else fetch(work.distortions),
        device.constant(work.fill), work.fill.shape[1:] != (1, 1),
        device.constant(work.fill if work.backdrop is None else work.backdrop), PADDING, pixels,
        count, channels, height, width,
    )  # fmt: skip
    if work.turns is None:
        return pixels
    turned = device.xp.empty(work.shape, np.float32)
    rotate_kernel().over(turned.size)(
        pixels, fetch(work.turns), turned, turned.size, channels, height, width, *work.size
    )
    return turned


@functools.cache
def resample_kernel(together: int, distorts: bool) -> Kernel:
    """A thread computes this many channels `together`."""
    listing, results = Listing(), {}
    if distorts:
        names = [f"values[{channel}]" for channel in range(together)]
        amounts = (listing.symbol(f"amounts[{at}]") for at in range(len(Distortion._fields)))
        results = dict(zip(names, distort(list(map(listing.symbol, names)), Distortion(*amounts))))
    return kernel("images", "resample", TOGETHER=together, DISTORT=listing.code(results))


@functools.cache
def rotate_kernel() -> Kernel:
    listing = Listing()
    row, column, y, x, cosine, sine = map(
        listing.symbol, ("center_row", "center_column", "y", "x", "turn[0]", "turn[1]")
    )
    read = functools.partial(listing.symbol, "plane[(int){} * width + (int){}]")
    result = rotate(read, (row, column), y, x, (cosine, sine))
    return kernel("images", "rotate", ROTATE=listing.code({"out[index]": result}))
