"""The quickest ways that NumPy has of doing small things. Timings are from an Ice Lake Xeon."""

from __future__ import annotations

import math
import threading

import numpy as np

from pycaffe_lite.arrays import Array, Shape

_ALIGNMENT_BYTES = 64
#: Larger scratch arrays are not kept.
_MOST_KEPT_BYTES = 8 << 20
_ZERO, _INFINITY = np.float32(0), np.float32(np.inf)

_kept = threading.local()


def aligned_bytes(count: int) -> Array:
    memory = np.zeros(count + _ALIGNMENT_BYTES, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT_BYTES :]


def scratch(name: str, shape: Shape) -> Array:
    """A float32 array that is this thread's until it asks for the name again.

    Fresh arrays of this size come from the system page by page, and are in no cache.
    """
    nbytes, memory = 4 * math.prod(shape), getattr(_kept, name, b"")
    if len(memory) < nbytes:
        memory = aligned_bytes(nbytes)
        if nbytes <= _MOST_KEPT_BYTES:
            setattr(_kept, name, memory)
    return np.ndarray(shape, np.float32, memory)


def rows(array: Array) -> Array:
    """(N, H, W, C) as (pixels, C)."""
    return array.reshape(-1, array.shape[-1])


def lines(array: Array) -> Array:
    """(N, H, W, C) as (N * H, W, C). With operands of (W, C), NumPy's inner loop is a line long."""
    return array.reshape(-1, *array.shape[2:])


def column_sums(array: Array) -> Array:
    """Sums over all axes but the last, several times as fast as `sum`."""
    matrix = rows(array)
    return np.ones(len(matrix), np.float32) @ matrix


def rectify(x: Array, out: Array) -> None:
    """max(x, 0). With a scalar, `maximum` takes three times as long as `clip`."""
    x.clip(_ZERO, _INFINITY, out=out)


def product(a: Array, b: Array, out: Array | None = None) -> Array:
    """a @ b, by BLAS's gemm even if `a` has one row.

    NumPy would give that row to gemv, which sums in another order. An image would then get other
    results alone than in a batch, and BVLC's fine-tuning notebook asserts that it does not.
    """
    if a.shape[-2] != 1:
        return np.matmul(a, b, out=out)
    twice = np.repeat(a, 2, axis=-2)
    if b.strides[-2] < b.strides[-1]:  # a third quicker for InnerProduct's weights
        row = np.matmul(b.swapaxes(-1, -2), twice.swapaxes(-1, -2))[..., None, :, 0]
    else:
        row = np.matmul(twice, b)[..., :1, :]
    if out is None:
        return np.ascontiguousarray(row)
    out[...] = row
    return out
