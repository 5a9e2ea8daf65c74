"""Convolution by its definition, over cache-sized pieces of channels-last patches."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pycaffe_lite.arrays import Array
from pycaffe_lite.backends.cpu import threads
from pycaffe_lite.backends.cpu.geometry import Geometry, Piece
from pycaffe_lite.backends.cpu.primitives import product, rectify, rows, scratch
from pycaffe_lite.layers.convolution import LEAST_OWN_PIXELS

#: A piece's patches should stay in cache, yet have enough rows to pay for BLAS repacking the
#: filters, which it does for each product.
_PATCH_ELEMENTS = 1 << 17
_LEAST_ROWS = 384
#: A multiplication by `einsum` takes as long as this many by BLAS.
_EINSUM_COST = 10
#: `einsum` reaches its speed when its inner loop is this long.
_EINSUM_RUN = 384


class Finish(NamedTuple):
    """What follows the sums while they are in cache. The bias is (Q, K), repeated along Q."""

    bias: Array | None = None
    residual: Array | None = None
    relu: bool = False

    def apply(self, sums: Array, y: Array, index: tuple[slice, ...]) -> None:
        """`sums` may be `y[index]` itself."""
        if self.bias is not None:
            sums += self.bias[:, index[3]]
        if self.residual is not None:
            sums += self.residual[index]
        if self.relu:
            rectify(sums, y[index])
        else:
            y[index] = sums  # NumPy skips a copy onto itself


def sum_over(pieces: list[Piece], term: Callable[[Piece], Array]) -> Array:
    """The sum of the pieces' terms in a fixed order. Each term may be a scratch array."""

    def run(share: slice) -> Array:
        first, *others = pieces[share]
        total = term(first).copy("K")
        for piece in others:
            total += term(piece)
        return total

    total, *others = threads.each(run, threads.shares(len(pieces)))
    for other in others:
        total += other
    return total


class Direct:
    """Each piece is one matrix product of its patches and the filters, group by group."""

    def __init__(self, geometry: Geometry, training: bool) -> None:
        self.geometry = geometry
        _, p, q, _ = geometry.y_shape
        #: Whether each image has products of its own, so that the batch cannot affect its bits.
        self._by_image = not training and p * q >= LEAST_OWN_PIXELS

    def _cut(self, by_image: bool, by_maps: bool) -> list[Piece]:
        g = self.geometry
        width = max(math.prod(g.kernel) * g.x_shape[3], g.y_shape[3])
        pixels = max(_PATCH_ELEMENTS // width, _LEAST_ROWS)
        return g.pieces(pixels, math.prod(g.filter_shape), by_image, by_maps and g.groups == 1)

    @cached_property
    def _forward_pieces(self) -> list[Piece]:
        return self._cut(self._by_image, by_maps=True)

    @cached_property
    def _backward_pieces(self) -> list[Piece]:
        return self._cut(by_image=False, by_maps=False)

    def forward(self, x: Array, filters: Array, finish: Finish, y: Array) -> None:
        def run(piece: Piece) -> None:
            out = y[piece.of_y]
            self._convolve(piece.frame(x), filters, piece, out)
            finish.apply(out, y, piece.of_y)

        threads.each(run, self._forward_pieces)

    def filter_gradient(self, x: Array, dy: Array, like: Array) -> Array:
        """Laid out in memory as `like` is."""
        return sum_over(
            self._backward_pieces,
            lambda piece: self._correlate(piece.frame(x), dy[piece.of_y], piece, like),
        )

    def input_gradient(self, filters: Array, dy: Array, dx: Array) -> None:
        g = self.geometry
        if g.kernel == g.stride == (1, 1) and not any(g.pad) and dx.shape[:3] == dy.shape[:3]:
            threads.each(
                lambda piece: self._spread(dy[piece.of_y], filters[0, 0], dx[piece.outer]),
                self._backward_pieces,
            )
            return

        def run(pieces: list[Piece]) -> None:
            dx[pieces[0].images] = 0
            for piece in pieces:
                frame, values = scratch("frame", piece.frame_shape), dy[piece.of_y]
                frame.fill(0)
                windows = self._windows(frame, piece)
                term = scratch("patches", (*values.shape[:3], dx.shape[3]))
                for r, s in np.ndindex(g.kernel):
                    self._spread(values, filters[r, s], term)
                    windows[:, :, :, r, s] += term
                dx[piece.outer] += frame[piece.inner]

        # The pieces of one image overlap in dx, so one thread takes them all.
        by_image = itertools.groupby(self._backward_pieces, lambda piece: piece.images)
        threads.each(run, [list(pieces) for _, pieces in by_image])

    def _windows(self, frame: Array, piece: Piece) -> Array:
        shape, strides = self.geometry.window_layout(piece)
        return np.ndarray(shape, np.float32, frame, 0, strides)

    def _by_group(self, matrix: Array) -> Array:
        """A view of (..., channels) as (groups, the rest, channels / groups)."""
        groups = self.geometry.groups
        return matrix.reshape(-1, groups, matrix.shape[-1] // groups).swapaxes(0, 1)

    def _patches(self, frame: Array, piece: Piece) -> Array:
        """(groups, pixels, R * S * C / groups)."""
        g = self.geometry
        if g.kernel == g.stride == (1, 1):
            return self._by_group(frame)
        shape, strides = g.window_layout(piece)
        if g.groups > 1:
            windows = self._windows(frame, piece).reshape(*shape[:5], g.groups, -1)
            patches = scratch("patches", (g.groups, *shape[:5], windows.shape[6]))
            patches[...] = np.moveaxis(windows, 5, 0)
        else:
            # Each run of adjacent cells moves as one item, which on 3 channels is 3 times as fast.
            axes = 4 if g.dilation[1] == 1 else 5
            run = np.dtype((np.void, 4 * math.prod(shape[axes:])))
            patches = scratch("patches", shape)
            source = np.ndarray(shape[:axes], run, frame, 0, strides[:axes])
            np.ndarray(shape[:axes], run, patches)[...] = source
        return patches.reshape(g.groups, math.prod(shape[:3]), -1)

    def _convolve(self, frame: Array, filters: Array, piece: Piece, out: Array) -> None:
        patches, target = self._patches(frame, piece), self._by_group(out)
        stack = (len(patches), len(out) if self._by_image else 1, -1)
        product(
            patches.reshape(*stack, patches.shape[2]),
            self._by_group(filters[..., piece.maps])[:, None],
            target.reshape(*stack, target.shape[2]),
        )

    def _correlate(self, frame: Array, dy: Array, piece: Piece, like: Array) -> Array:
        memory = scratch("sums", (like.size,))
        term: Array = np.ndarray(like.shape, np.float32, memory, 0, like.strides)
        patches = self._patches(frame, piece)
        np.matmul(patches.swapaxes(1, 2), self._by_group(dy), out=self._by_group(term))
        return term

    def _spread(self, dy: Array, tap: Array, out: Array) -> None:
        """out = dy @ tap.T, for one tap's filters."""
        np.matmul(self._by_group(dy), self._by_group(tap).swapaxes(1, 2), out=self._by_group(out))


class Depthwise(Direct):
    """One filter a channel, so there is no matrix product to make."""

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

    def _cut(self, by_image: bool, by_maps: bool) -> list[Piece]:
        g = self.geometry
        pixels = max(_PATCH_ELEMENTS // g.groups // math.prod(g.stride), 1)
        return g.pieces(pixels, _EINSUM_COST * math.prod(g.filter_shape), by_image, by_maps=False)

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
        np.multiply(rows(dy), tap, out=rows(out))
