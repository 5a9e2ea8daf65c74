"""OpenCV's resizing of byte images. Pillow's differs: it smooths when it shrinks.

Resizing works on rows and columns apart, so a table of *taps* for each axis describes it. An entry
holds the first source pixel that one output pixel mixes, then a weight for it and for each that
follows. A crop is a part of such a table, and padding is an entry whose weights are all zero.
"""

from __future__ import annotations

import functools
import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pycaffe_lite.data.images import Pixels
from pycaffe_lite.formats import caffe_pb2 as pb

#: (..., output pixels, 1 + weights)
Taps: TypeAlias = NDArray[np.int32]
Numbers: TypeAlias = NDArray[Any]

LINEAR: int = pb.ResizeParameter.LINEAR
AREA: int = pb.ResizeParameter.AREA
NEAREST: int = pb.ResizeParameter.NEAREST
CUBIC: int = pb.ResizeParameter.CUBIC
#: Pillow's bicubic filter, whose taps come from `antialiased_taps`.
ANTIALIASED = -1
#: None of OpenCV's reads further than this from the pixels that an output pixel covers.
REACH = 5
_ONE = 2048  # OpenCV's weights have 11 fractional bits
_PILLOW_BITS = 22


def resize(pixels: Pixels, height: int, width: int, interpolation: int = LINEAR) -> Pixels:
    """Caffe resizes bilinearly."""
    if pixels.shape[:2] == (height, width):
        return pixels
    rows, columns = map(_whole_axis, pixels.shape[:2], (height, width), [interpolation] * 2)
    return resample(pixels, rows, columns, interpolation)


@functools.lru_cache(256)
def _whole_axis(old: int, new: int, interpolation: int) -> Taps:
    return taps(np.array(old), np.array(new), np.arange(new), interpolation)


def taps(old: Numbers, new: Numbers, positions: Numbers, interpolation: int) -> Taps:
    """For the pixels at `positions` of an axis that is resized from `old` to `new` pixels."""
    if interpolation == NEAREST or np.array_equal(old, new):
        first, weights = np.floor(positions * (1 / (new / old))), [np.array(_ONE)]
    elif interpolation == AREA:
        first, weights = _area(positions, old / new)
    else:
        centers = ((positions + 0.5) * (old / new) - 0.5).astype(np.float32)
        before = np.floor(centers)
        curve = {LINEAR: _linear, CUBIC: _cubic}.get(interpolation, _lanczos)
        weights = curve(centers - before)
        first = before - (len(weights) // 2 - 1)
    table = np.empty((*first.shape, 1 + len(weights)), np.int32)
    for column, values in enumerate([first, *weights]):
        table[..., column] = values
    return table


@functools.lru_cache(256)
def antialiased_taps(old: int, start: float, stop: float, new: int) -> Taps:
    """For the stretch from `start` to `stop` of an axis of `old` pixels, resized as Pillow does.

    The curve is Keys's with a = -0.5, widened by as much as the image shrinks.
    """
    low, high = np.array([start, stop], np.float32)
    step = float(high - low) / new
    spread, centers = max(step, 1), float(low) + (np.arange(new)[:, None] + 0.5) * step
    first = (centers - 2 * spread + 0.5).astype(int).clip(0)
    places = first + np.arange(math.ceil(4 * spread) + 1)
    d = abs((places - centers + 0.5) * (1 / spread))
    weights = np.where(d < 1, (1.5 * d - 2.5) * d * d + 1, (((d - 5) * d + 8) * d - 4) * -0.5)
    weights *= (d < 2) & (places < old)
    weights = weights / weights.sum(axis=1, keepdims=True) * (1 << _PILLOW_BITS)
    return np.hstack([first, weights + np.copysign(0.5, weights)]).astype(np.int32)


def _linear(fraction: Numbers) -> list[Numbers]:
    after = np.rint(fraction * _ONE)
    return [_ONE - after, after]


def _cubic(fraction: Numbers) -> list[Numbers]:
    """Keys's curve, with a = -0.75."""
    near = [(1.25 * d - 2.25) * d * d + 1 for d in (fraction, 1 - fraction)]
    far = [((-0.75 * d + 3.75) * d - 6) * d + 3 for d in (1 + fraction, 2 - fraction)]
    return [np.rint(weight * _ONE) for weight in (far[0], *near, far[1])]


def _lanczos(fraction: Numbers) -> list[Numbers]:
    weights = [np.sinc(fraction - tap) * np.sinc((fraction - tap) / 4) for tap in range(-3, 5)]
    total = sum(weights)
    return [np.rint(weight / total * _ONE) for weight in weights]


def _area(positions: Numbers, scale: Numbers) -> tuple[Numbers, list[Numbers]]:
    """Each source pixel counts by how much of the output pixel it covers."""
    start = positions * scale
    first = np.floor(start)
    covered = [
        np.rint(((first + edge - start) / scale).clip(0, 1) * _ONE)
        for edge in range(math.ceil(scale.max()) + 2)
    ]
    return first, [after - before for before, after in zip(covered, covered[1:])]  # noqa: RUF007


def early_shift(interpolation: Any) -> Any:
    """The low bits that OpenCV drops from each row's share. Doing the same gives its very bytes.

    It is -1 for Pillow's arithmetic, which rounds to bytes after each axis.
    """
    return 16 * (interpolation == LINEAR) - (interpolation == ANTIALIASED)


def resample(pixels: Pixels, rows: Taps, columns: Taps, interpolation: int) -> Pixels:
    """A tap outside the (H, W, C) image reads its nearest edge. Padding is left undefined."""
    height, width, channels = pixels.shape
    down, across = (
        (table[:, :1] + np.arange(table.shape[1] - 1)).clip(0, size - 1).T
        for table, size in ((rows, height), (columns, width))
    )
    if len(down) == len(across) == 1:
        return pixels[_as_slice(down[0])][:, _as_slice(across[0])]
    used, places = np.unique(down, return_inverse=True)
    # Rows are flat, with the channels among the columns, so that NumPy's inner loops are long.
    lines = pixels[_as_slice(used)].reshape(len(used), -1)
    mixed = _weighted_sum(
        lines,
        (across[:, :, None] * channels + np.arange(channels)).reshape(len(across), -1),
        np.repeat(columns[:, 1:].T, channels, axis=1),
        axis=1,
    )
    places, weights = places.reshape(down.shape), rows[:, 1:].T[:, :, None]
    if (shift := early_shift(interpolation)) < 0:
        total = _weighted_sum(_rounded(mixed, _PILLOW_BITS), places, weights, 0)
        total = _rounded(total, _PILLOW_BITS)
    else:
        mixed >>= 4
        total = _rounded(_weighted_sum(mixed, places, weights, 0, shift), 18 - shift, not shift)
    return total.astype(np.uint8).reshape(len(rows), len(columns), channels)


def _rounded(sums: NDArray[np.int32], bits: int, may_overshoot: bool = True) -> NDArray[np.int32]:
    """Drops the fractional bits, in place."""
    sums += 1 << (bits - 1)
    sums >>= bits
    return sums.clip(0, 255, out=sums) if may_overshoot else sums


def _weighted_sum(
    values: Numbers, indices: Numbers, weights: Numbers, axis: int, shift: int = 0
) -> NDArray[np.int32]:
    total: Any = None
    for index, weight in zip(indices, weights):
        term = values.take(index, axis, mode="clip").astype(np.int32, copy=False)
        term *= weight
        if shift:
            term >>= shift
        total = term if total is None else np.add(total, term, out=total)
    return total


def _as_slice(indices: Numbers) -> Numbers | slice:
    """A slice takes no copy."""
    run = slice(indices[0], indices[0] + len(indices))
    return run if np.array_equal(indices, np.r_[run]) else indices
