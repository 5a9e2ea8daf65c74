"""Convolution with one filter a channel, where there is no matrix product to make."""

from __future__ import annotations

import math

import numpy as np

from pycaffe_lite.backends.cpu.direct import Direct
from pycaffe_lite.backends.cpu.geometry import Geometry, Piece
from pycaffe_lite.backends.cpu.primitives import rows
from pycaffe_lite.core.arrays import Array

#: The elements of x under one piece.
_PIECE_ELEMENTS = 1 << 17
#: A multiplication by `einsum` takes as long as this many by BLAS.
_EINSUM_COST = 10
#: `einsum` reaches its speed when its inner loop is this long.
_EINSUM_RUN = 384


class Depthwise(Direct):
    """`einsum` sums the windows where they lie, so no patches are copied."""

    def __init__(self, geometry: Geometry, training: bool) -> None:
        super().__init__(geometry, training)
        _, _, q, channels = geometry.y_shape
        lengths = [run for run in range(1, q + 1) if q % run == 0]
        long_enough = (run for run in lengths if run * channels >= _EINSUM_RUN)
        #: So many neighbouring pixels count as one, with as many times the channels.
        self._run = next(long_enough, q) if geometry.stride[1] == 1 else 1

    @staticmethod
    def suits(geometry: Geometry) -> bool:
        return 1 < geometry.groups == geometry.x_shape[3] == geometry.y_shape[3]

    def _cut(self, by_image: bool, maps_unit: int | None) -> list[Piece]:
        g = self.geometry
        pixels = max(_PIECE_ELEMENTS // g.groups // math.prod(g.stride), 1)
        return g.pieces(pixels, _EINSUM_COST * math.prod(g.filter_shape), by_image, maps_unit=None)

    def _runs(self, frame: Array, piece: Piece) -> Array:
        """The windows as (images, lines, Q / run, R, S, run * C)."""
        (n, p, q, r, s, c), strides = self.geometry.window_layout(piece)
        strides = (*strides[:2], strides[2] * self._run, *strides[3:])
        return np.ndarray(
            (n, p, q // self._run, r, s, c * self._run), np.float32, frame, 0, strides
        )

    def _convolve(self, frame: Array, filters: Array, piece: Piece, out: Array) -> None:
        runs = self._runs(frame, piece)
        repeated = filters.repeat(self._run, axis=2).reshape(runs.shape[3:])
        np.einsum("npqrsc,rsc->npqc", runs, repeated, out=out.reshape(*runs.shape[:3], -1))

    def _correlate(self, frame: Array, dy: Array, piece: Piece, like: Array) -> Array:
        runs = self._runs(frame, piece)
        sums = np.einsum("npqrsc,npqc->rsc", runs, dy.reshape(*runs.shape[:3], -1))
        return sums.reshape(*like.shape[:2], self._run, -1).sum(axis=2, keepdims=True)

    def _spread(self, dy: Array, tap: Array, out: Array) -> None:
        np.multiply(rows(dy), tap.ravel(), out=rows(out))
