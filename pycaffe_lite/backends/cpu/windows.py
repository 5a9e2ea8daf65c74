"""Pooling and LRN on channels-last arrays."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from pycaffe_lite.arrays import Array, Shape
from pycaffe_lite.backends.cpu import threads
from pycaffe_lite.backends.cpu.norm import rows
from pycaffe_lite.layers.lrn import LRN
from pycaffe_lite.layers.pooling import Pooling
from pycaffe_lite.layers.windows import Window
from pycaffe_lite.plan.generic import NodeLowering
from pycaffe_lite.plan.steps import Out

_Index = tuple[slice, ...]


class Pool(NodeLowering):
    def forward(self) -> None:
        b, node = self.b, self.node
        assert isinstance(node.layer, Pooling)
        self.x, self.y = b.value(node.inputs[0], b.native), b.output(node.outputs[0], b.native)
        self.largest = node.layer.method == "MAX"
        self.pooler = _Pooler(node.layer.window(self.x.shape), self.x.shape[2:], self.y.shape[2:])
        b.emit("pool", self.pooler.forward, self.largest, self.x, Out(self.y))

    def backward(self) -> None:
        b, node = self.b, self.node
        dy, dx = b.gradient(node.outputs[0], b.native), b.new_gradient(node.inputs[0], b.native)
        if self.largest:
            b.emit("pool backward", self.pooler.max_backward, self.x, self.y, dy, Out(dx))
        else:
            b.emit("pool backward", self.pooler.mean_backward, dy, Out(dx))


class _Pooler:
    def __init__(self, window: Window, size: Shape, out: Shape) -> None:
        self._is_global = window.kernel == size and out == (1, 1) and not any(window.pad)
        axes = list(zip(window.kernel, window.stride, window.pad, size, out))
        self._axes = [] if self._is_global else [list(_taps(*axis)) for axis in axes]
        self._size = size
        height, width = (
            np.minimum(k, n + 2 * p - s * np.arange(count)) for k, s, p, n, count in axes
        )
        #: 1 / the window's size, with padding counted but not the overhang from rounding up.
        self._weights = (1 / np.outer(height, width)).astype(np.float32)[:, :, None]

    def _cells(self) -> Iterator[tuple[_Index, _Index]]:
        """For each tap in row order, the cells of x that it reads and the windows that have it."""
        every = slice(None)
        for (x_rows, y_rows), (x_columns, y_columns) in itertools.product(*self._axes):
            yield (every, x_rows, x_columns), (every, y_rows, y_columns)

    def forward(self, largest: bool, x: Array, y: Array) -> None:
        combine = np.maximum if largest else np.add
        parts = threads.batches(x)

        def run(part: slice) -> None:
            source, out = x[part], y[part]
            if self._is_global:
                combine.reduce(source, axis=(1, 2), keepdims=True, out=out)
            else:  # down the columns and then along the rows reads 2k taps instead of k * k
                start = -np.inf if largest else 0
                lines = np.full((*out.shape[:2], *source.shape[2:]), start, np.float32)
                for cells, windows in self._axes[0]:
                    combine(lines[:, windows], source[:, cells], out=lines[:, windows])
                out.fill(start)
                for cells, windows in self._axes[1]:
                    combine(out[:, :, windows], lines[:, :, cells], out=out[:, :, windows])
            if not largest:
                out *= self._weights

        threads.each(run, parts)

    def max_backward(self, x: Array, y: Array, dy: Array, dx: Array) -> None:
        """Each window's gradient goes to its first cell that equals its maximum."""

        def run(part: slice) -> None:
            out = dx[part]
            out.fill(0)
            if self._is_global:
                flat = out.reshape(len(out), -1, out.shape[3])
                first = x[part].reshape(flat.shape).argmax(axis=1, keepdims=True)
                np.put_along_axis(flat, first, dy[part, 0], axis=1)
                return
            remaining = dy[part].copy()
            for cells, windows in self._cells():
                taken = remaining[windows] * (x[part][cells] == y[part][windows])
                remaining[windows] -= taken
                out[cells] += taken

        threads.each(run, threads.batches(x))

    def mean_backward(self, dy: Array, dx: Array) -> None:
        def run(part: slice) -> None:
            out, share = dx[part], dy[part] * self._weights
            out[...] = share if self._is_global else 0
            for cells, windows in () if self._is_global else self._cells():
                out[cells] += share[windows]

        threads.each(run, threads.batches(dx))


def _taps(kernel: int, stride: int, pad: int, size: int, out: int) -> Iterator[tuple[slice, slice]]:
    for tap in range(kernel):
        first = max(-((tap - pad) // stride), 0)
        last = min((size - 1 + pad - tap) // stride, out - 1)
        if first <= last:
            start = first * stride + tap - pad
            yield slice(start, start + (last - first) * stride + 1, stride), slice(first, last + 1)


class Lrn(NodeLowering):
    def forward(self) -> None:
        b, node = self.b, self.node
        self.x = b.value(node.inputs[0], b.native)
        b.emit("lrn", _lrn_forward, node.layer, self.x, Out(b.output(node.outputs[0], b.native)))

    def backward(self) -> None:
        b, node = self.b, self.node
        dy, dx = b.gradient(node.outputs[0], b.native), b.new_gradient(node.inputs[0], b.native)
        b.emit("lrn backward", _lrn_backward, node.layer, self.x, dy, Out(dx))


def _neighbour_sums(values: Array, size: int) -> Array:
    """Sums over `size` channels. With zeros between the pixels, each tap is one flat addition."""
    half, (pixels, channels) = size // 2, values.shape
    count = pixels * (channels + half)
    spaced = np.zeros(count + 2 * half, np.float32)
    spaced[half : half + count].reshape(pixels, -1)[:, :channels] = values
    total = spaced[:count].copy()
    for tap in range(1, size):
        total += spaced[tap : tap + count]
    return total.reshape(pixels, -1)[:, :channels]


def _lrn_factors(layer: LRN, x: Array) -> tuple[Array, Array]:
    """s = k + alpha / n * sum(x^2), and s^-beta."""
    s = _neighbour_sums(x * x, layer.size) * (layer.alpha / layer.size)
    s += layer.k
    if layer.beta != 0.75:
        return s, s**-layer.beta
    root = np.sqrt(s)
    root *= np.sqrt(root)
    return s, np.reciprocal(root, out=root)


def _lrn_forward(layer: LRN, x: Array, y: Array) -> None:
    x, y = rows(x), rows(y)
    threads.each(
        lambda part: np.multiply(x[part], _lrn_factors(layer, x[part])[1], out=y[part]),
        threads.batches(x),
    )


def _lrn_backward(layer: LRN, x: Array, dy: Array, dx: Array) -> None:
    """dx = dy s^-beta - 2 alpha beta / n * x * sum(dy x s^-beta / s)."""
    x, dy, dx = rows(x), rows(dy), rows(dx)

    def run(part: slice) -> None:
        s, factor = _lrn_factors(layer, x[part])
        out = np.multiply(dy[part], factor, out=dx[part])
        shared = _neighbour_sums(out * x[part] / s, layer.size) * x[part]
        shared *= 2 * layer.alpha * layer.beta / layer.size
        out -= shared

    threads.each(run, threads.batches(x))
