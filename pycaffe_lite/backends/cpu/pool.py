"""MAX and AVE pooling on channels-last arrays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pycaffe_lite.backends.cpu import threads
from pycaffe_lite.backends.cpu.primitives import scratch
from pycaffe_lite.core.arrays import Array, Shape
from pycaffe_lite.core.windows import Window
from pycaffe_lite.plan.generic import NodeLowering
from pycaffe_lite.plan.steps import Out

#: The elements of x under one piece.
_PIECE_ELEMENTS = 1 << 17


class Pool(NodeLowering):
    def forward(self) -> None:
        b, node = self.b, self.node
        self.x, self.y = b.value(node.inputs[0], b.native), b.output(node.outputs[0], b.native)
        window, size = self.op.window, self.x.shape[2:]
        self.largest = self.op.largest
        self.pooler: _Global | _Sliding = _Global()
        if window.kernel != size or self.y.shape[2:] != (1, 1) or any(window.pad):
            self.pooler = _Sliding(window, self.x.shape, self.y.shape[2:])
        b.emit("pool", self.pooler.forward, self.largest, self.x, Out(self.y))

    def backward(self) -> None:
        b, node = self.b, self.node
        dy, dx = b.gradient(node.outputs[0], b.native), b.new_gradient(node.inputs[0], b.native)
        if self.largest:
            b.emit("pool backward", self.pooler.max_backward, self.x, self.y, dy, Out(dx))
        else:
            b.emit("pool backward", self.pooler.mean_backward, dy, Out(dx))


class _Global:
    """One window that is the whole map."""

    def forward(self, largest: bool, x: Array, y: Array) -> None:
        reduce: Any = np.max if largest else np.mean
        threads.each(lambda s: reduce(x[s], (1, 2), keepdims=True, out=y[s]), threads.batches(x))

    def max_backward(self, x: Array, y: Array, dy: Array, dx: Array) -> None:
        def run(part: slice) -> None:
            out = dx[part].reshape(len(dx[part]), -1, dx.shape[3])
            out.fill(0)
            first = x[part].reshape(out.shape).argmax(axis=1, keepdims=True)
            np.put_along_axis(out, first, np.where(np.isnan(y[part, 0]), 0, dy[part, 0]), axis=1)

        threads.each(run, threads.batches(x))

    def mean_backward(self, dy: Array, dx: Array) -> None:
        dx[...] = dy / math.prod(dx.shape[1:3])


class _Tap(NamedTuple):
    """One of the kernel's positions along an axis."""

    position: int
    #: The cells of x that it reads, and the windows in which it is not padding.
    cells: slice
    windows: slice


class _Band(NamedTuple):
    """Some lines of y, and the taps down the columns, whose windows count from its first line."""

    lines: slice
    taps: list[_Tap]


class _Sliding:
    def __init__(self, window: Window, x_shape: Shape, out: Shape) -> None:
        self._window, self._out, self._x_shape = window, out, x_shape
        n, channels, height, width = x_shape
        line = channels * width * window.stride[0]
        spans = threads.pieces(out[0], _PIECE_ELEMENTS // line)
        self._bands = [_Band(span, list(self._taps(0, span))) for span in spans]
        self._across = list(self._taps(1, slice(0, out[1])))
        self._images = threads.pieces(n, _PIECE_ELEMENTS // (channels * height * width))

    def _taps(self, axis: int, span: slice) -> Iterator[_Tap]:
        stride, pad = self._window.stride[axis], self._window.pad[axis]
        for tap in range(self._window.kernel[axis]):
            first = max(-((tap - pad) // stride), span.start)
            last = min((self._x_shape[2 + axis] - 1 + pad - tap) // stride, span.stop - 1)
            if first <= last:
                start = first * stride + tap - pad
                cells = slice(start, start + (last - first) * stride + 1, stride)
                yield _Tap(tap, cells, slice(first - span.start, last + 1 - span.start))

    @cached_property
    def _weights(self) -> Array:
        """1 / the window's size, with padding counted but not the overhang from rounding up."""
        w = self._window
        height, width = (
            np.minimum(k, size + 2 * p - s * np.arange(count))
            for k, s, p, size, count in zip(w.kernel, w.stride, w.pad, self._x_shape[2:], self._out)
        )
        return (1 / np.outer(height, width)).astype(np.float32)[:, :, None]

    def forward(self, largest: bool, x: Array, y: Array) -> None:
        """Down the columns and then along the lines, which reads 2k taps instead of k * k."""

        def run(piece: tuple[slice, _Band]) -> None:
            images, band = piece
            out = y[images, band.lines]
            half = scratch("half", (*out.shape[:2], *x.shape[2:]))
            _reduce(largest, band.taps, x[images].swapaxes(0, 1), half.swapaxes(0, 1))
            _reduce(largest, self._across, half.swapaxes(0, 2), out.swapaxes(0, 2))
            if not largest:
                out *= self._weights[band.lines]

        threads.each(run, list(itertools.product(self._images, self._bands)))

    def _backward(self, spread: Callable[[slice, _Band], None], dx: Array) -> None:
        def run(images: slice) -> None:
            dx[images] = 0
            for band in self._bands:  # they overlap in dx, so one thread takes them all
                spread(images, band)

        threads.each(run, self._images)

    def mean_backward(self, dy: Array, dx: Array) -> None:
        def spread(images: slice, band: _Band) -> None:
            shares = dy[images, band.lines] * self._weights[band.lines]
            half = scratch("half", (*shares.shape[:2], *dx.shape[2:]))
            half.fill(0)
            for tap in self._across:
                half[:, :, tap.cells] += shares[:, :, tap.windows]
            for tap in band.taps:
                dx[images, tap.cells] += half[:, tap.windows]

        self._backward(spread, dx)

    def max_backward(self, x: Array, y: Array, dy: Array, dx: Array) -> None:
        """Each window's gradient goes to its first cell that equals its maximum."""
        offsets, origins = self._places

        def spread(images: slice, band: _Band) -> None:
            ranks = self._ranks(x[images], y[images, band.lines], band)
            places, values = offsets.take(ranks), dy[images, band.lines]
            places += origins[: len(ranks), : ranks.shape[1]]
            places += band.lines.start * self._window.stride[0] * dx[0, 0].size
            if not ranks.all():  # no cell equals a NaN
                places, values = places[ranks > 0], values[ranks > 0]
            np.add.at(dx[images].reshape(-1), places.reshape(-1), values.reshape(-1))

        self._backward(spread, dx)

    def _ranks(self, x: Array, maxima: Array, band: _Band) -> Array:
        """For each window, how many taps there are from its first maximum on, in row order."""
        taps, width = self._window.taps, self._window.kernel[1]
        ranks = np.zeros(maxima.shape, np.min_scalar_type(taps))
        for down, across in itertools.product(band.taps, self._across):
            windows = slice(None), down.windows, across.windows
            hits = x[:, down.cells, across.cells] == maxima[windows]
            rank = ranks.dtype.type(taps - down.position * width - across.position)
            np.maximum(ranks[windows], hits.view(np.uint8) * rank, out=ranks[windows])
        return ranks

    @cached_property
    def _places(self) -> tuple[Array, Array]:
        """In a flat piece of x: each rank's offset, and the origin of each window of a band."""
        _, channels, height, width = self._x_shape
        (sh, sw), (ph, pw) = self._window.stride, self._window.pad
        r, s = np.indices(self._window.kernel).reshape(2, -1)[:, ::-1]
        images = max(part.stop - part.start for part in self._images)
        lines = max(band.lines.stop - band.lines.start for band in self._bands)
        n, p, q, c = np.indices((images, lines, self._out[1], channels), sparse=True)
        origins = ((n * height + p * sh - ph) * width + q * sw - pw) * channels + c
        return np.append(0, (r * width + s) * channels), origins


def _reduce(largest: bool, taps: list[_Tap], source: Array, out: Array) -> None:
    """Pools along the first axis."""
    combine = np.maximum if largest else np.add
    whole = [tap for tap in taps if tap.windows == slice(0, len(out))][:2]
    if len(whole) == 2:
        combine(source[whole[0].cells], source[whole[1].cells], out=out)
    else:
        out[...] = source[whole[0].cells] if whole else -np.inf if largest else 0
    for tap in taps:
        if tap not in whole:
            combine(out[tap.windows], source[tap.cells], out=out[tap.windows])
