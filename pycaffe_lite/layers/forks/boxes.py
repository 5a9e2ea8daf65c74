"""Decoding boxes and suppressing those that overlap. A box is xmin, ymin, xmax, ymax."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from pycaffe_lite.arrays import HostArray

# Candidates compared at a time: few NumPy calls, and little waste once enough boxes are kept.
_BLOCK = 128


def move_and_grow(boxes: HostArray, offsets: HostArray, border: int = 0) -> HostArray:
    """Moves each centre by offsets 0 and 1 times the size, and grows it by exp(offsets 2 and 3).

    `border` is 1 for boxes in pixels, whose last row and column count towards their size.
    """
    size = boxes[..., 2:] - boxes[..., :2] + border
    centre = boxes[..., :2] + size / 2 + offsets[..., :2] * size
    half = np.exp(offsets[..., 2:]) * size / 2
    return np.concatenate([centre - half, centre + half], axis=-1)


def best_first(scores: HostArray, limit: int | None = None) -> NDArray[np.intp]:
    """The positions of the highest scores. Of equal ones, the earlier comes first."""
    return np.argsort(-scores, kind="stable")[:limit]


def overlaps(a: HostArray, b: HostArray, border: int = 0) -> HostArray:
    """Intersection over union, for each box of `a` (rows) with each of `b` (columns)."""
    shared, area_a, area_b = np.float32(1), np.float32(1), np.float32(1)
    for low, high in (0, 2), (1, 3):
        side = np.minimum(a[:, high, None], b[:, high]) - np.maximum(a[:, low, None], b[:, low])
        shared = shared * np.maximum(side + border, 0)
        area_a = area_a * (a[:, high, None] - a[:, low, None] + border)
        area_b = area_b * (b[:, high] - b[:, low] + border)
    return np.divide(shared, area_a + area_b - shared, out=np.zeros_like(shared), where=shared > 0)


def suppress(
    boxes: HostArray, threshold: float, limit: int | None = None, eta: float = 1, border: int = 0
) -> list[int]:
    """The first `limit` boxes that overlap no earlier kept box by more than `threshold`.

    Each kept box multiplies a threshold above 0.5 by `eta`.
    """
    kept: list[int] = []
    for start in range(0, len(boxes), _BLOCK):
        block = boxes[start : start + _BLOCK]
        worst = overlaps(boxes[kept], block, border).max(axis=0, initial=0)
        within = overlaps(block, block, border)
        for index in range(len(block)):
            if len(kept) == limit:
                return kept
            if worst[index] <= threshold:
                kept.append(start + index)
                np.maximum(worst, within[index], out=worst)
                if threshold > 0.5:
                    threshold *= eta
    return kept
