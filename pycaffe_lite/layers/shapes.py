"""Views and shape checks that many layers need."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pycaffe_lite.core.arrays import Array, Shape
from pycaffe_lite.core.errors import ShapeError, printable
from pycaffe_lite.layers.base import Layer


def fold(array: Array, axis: int, num_axes: int = 1) -> Array:
    """A view (outer, middle, inner), whose middle is the `num_axes` axes from `axis`."""
    shape = array.shape
    start = axis + len(shape) if axis < 0 else axis
    stop = start + num_axes
    return array.reshape(
        math.prod(shape[:start]), math.prod(shape[start:stop]), math.prod(shape[stop:])
    )


def describe_bottom(layer: Layer, index: int, shape: Shape) -> str:
    """`bottom "conv1" of shape (1, 8, 4, 4)`, for error messages."""
    return f'bottom "{printable(layer.spec.bottom[index])}" of shape {shape}'


def require_equal_shapes(layer: Layer, bottoms: Sequence[Shape]) -> None:
    for index, shape in enumerate(bottoms):
        if shape != bottoms[0]:
            raise ShapeError(
                layer.where,
                f"{describe_bottom(layer, 0, bottoms[0])} and "
                f"{describe_bottom(layer, index, shape)} must have the same shape",
            )
