"""Convolution as matrix products over cache-sized pieces of channels-last patches."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from pycaffe_lite.arrays import Array, Shape
from pycaffe_lite.backends.cpu import norm, threads
from pycaffe_lite.layers.convolution import Convolution
from pycaffe_lite.plan.ir import Chain, ParamRef
from pycaffe_lite.plan.lower import Builder
from pycaffe_lite.plan.steps import Out

#: A piece's patches should stay in cache, yet have enough rows to pay for BLAS repacking the
#: filters, which it does for each product.
_PATCH_ELEMENTS = 1 << 18
_LEAST_ROWS = 384


class Conv:
    def __init__(self, builder: Builder, chain: Chain) -> None:
        assert chain.conv
        assert isinstance(chain.conv.layer, Convolution)
        self.b, self.chain = builder, chain
        self.weights = ParamRef(chain.conv, 0)
        self.bias = ParamRef(chain.conv, 1) if chain.conv.layer.bias_term else None
        self.geometry = _Geometry.of(
            chain.conv.layer, builder.shape(chain.x), builder.shape(chain.y)
        )

    def forward(self) -> None:
        b, chain, geometry = self.b, self.chain, self.geometry
        table = norm.emit_table(b, chain, None)
        self.filters = b.new(geometry.filter_shape)
        bias = b.new(b.shape(chain.y)[1:2]) if table or self.bias else None
        sources = b.param(self.weights), b.param(self.bias), table
        b.emit("filters", geometry.arrange, *sources, Out(self.filters), Out(bias), phase="prepare")
        self.x = b.value(chain.x, b.native)
        residual = b.value(chain.residual, b.native) if chain.residual else None
        self.y = b.output(chain.y, b.native)
        relu = chain.relu is not None
        b.emit(
            "convolve", geometry.forward, self.x, self.filters, bias, residual, relu, Out(self.y)
        )

    def backward(self) -> None:
        b, chain = self.b, self.chain
        g = b.gradient(chain.y, b.native)
        if chain.relu:
            dy, g = g, b.new(g.shape, b.native)
            b.emit("gate", norm.gate, dy, self.y, 0.0, Out(g))
        dx = Out(b.new_gradient(chain.x, b.native) if chain.x.has_gradient else None)
        diffs = b.param_diff(self.weights), b.param_diff(self.bias)
        b.emit("convolve backward", self.geometry.backward, self.x, self.filters, g, dx, *diffs)


@dataclass(frozen=True)
class _Geometry:
    """x is (N, H, W, C), y is (N, P, Q, K) and filters are (groups, K / groups, R, S, C / groups).

    Taps that only ever meet padding are left out, which on small maps is most of them.
    """

    taps: tuple[slice, slice]
    kernel: Shape
    stride: Shape
    pad: Shape
    dilation: Shape
    groups: int
    x_shape: Shape
    y_shape: Shape

    @classmethod
    def of(cls, layer: Convolution, x: Shape, y: Shape) -> _Geometry:
        taps, pads = [], []
        for k, s, p, d, size, out in zip(
            layer.kernel, layer.stride, layer.pad, layer.dilation, x[2:], y[2:]
        ):
            first = min(max(-(((out - 1) * s - p) // d), 0), p // d, k - 1)
            taps.append(slice(first, max(min((size - 1 + p) // d + 1, k), first + 1)))
            pads.append(p - first * d)
        kernel = tuple(tap.stop - tap.start for tap in taps)
        x, y = ((shape[0], *shape[2:], shape[1]) for shape in (x, y))
        return cls((taps[0], taps[1]), kernel, layer.stride, tuple(pads), layer.dilation,
                   layer.group, x, y)  # fmt: skip

    @property
    def filter_shape(self) -> Shape:
        if self.is_depthwise:
            return (*self.kernel, self.groups)
        k, c = self.y_shape[3] // self.groups, self.x_shape[3] // self.groups
        return (self.groups, k, *self.kernel, c)

    @property
    def is_depthwise(self) -> bool:
        """Then filters are (R, S, C), and there is no matrix product to make."""
        return 1 < self.groups == self.x_shape[3] == self.y_shape[3]

    def _as_stored(self, filters: Array) -> Array:
        """A view of filters in Caffe's order, (K, C / groups, R, S)."""
        if self.is_depthwise:
            return filters.transpose(2, 0, 1)[:, None]
        return filters.reshape(-1, *filters.shape[2:]).transpose(0, 3, 1, 2)

    def arrange(
        self, weights: Array, bias: Array | None, table: Array | None, filters: Array, shift: Array
    ) -> None:
        source, target = weights[:, :, self.taps[0], self.taps[1]], self._as_stored(filters)

        def run(part: slice) -> None:
            for r, s in np.ndindex(self.kernel):  # one tap at a time keeps NumPy's loops long
                target[part, :, r, s] = source[part, :, r, s]
            if table is not None:
                target[part] *= table[0, part, None, None, None]

        threads.each(run, threads.batches(source))
        if table is not None:
            shift[...] = table[1] if bias is None else table[1] + table[0] * bias
        elif bias is not None:
            shift[...] = bias

    def _rows_per_piece(self) -> int:
        if self.is_depthwise:
            return _PATCH_ELEMENTS // 4 // self.groups
        return max(_PATCH_ELEMENTS // (math.prod(self.kernel) * self.x_shape[3]), _LEAST_ROWS)

    def _frame(
        self, images: int, lines: slice
    ) -> tuple[Shape, tuple[slice, ...], tuple[slice, ...]]:
        """The padded input under these lines of y: its shape, its part that is x, and x's part."""
        shape, inner, outer = [images], [slice(None)], []
        for axis, span in enumerate((lines, slice(0, self.y_shape[2]))):
            start = span.start * self.stride[axis] - self.pad[axis]
            size = (span.stop - span.start - 1) * self.stride[axis]
            size += (self.kernel[axis] - 1) * self.dilation[axis] + 1
            low = max(start, 0)
            high = max(min(start + size, self.x_shape[1 + axis]), low)
            shape.append(size)
            inner.append(slice(low - start, high - start))
            outer.append(slice(low, high))
        return (*shape, self.x_shape[3]), tuple(inner), (slice(None), *outer)

    def _windows(self, frame: Array, lines: slice) -> Array:
        """A view (images, lines, Q, R, S, C)."""
        n, h, w, c = frame.strides
        (sh, sw), (dh, dw) = self.stride, self.dilation
        shape = (
            len(frame),
            lines.stop - lines.start,
            self.y_shape[2],
            *self.kernel,
            frame.shape[3],
        )
        return as_strided(frame, shape, (n, h * sh, w * sw, h * dh, w * dw, c))

    def _input_windows(self, x: Array, lines: slice) -> Array:
        shape, inner, outer = self._frame(len(x), lines)
        frame = x[outer]
        if frame.shape != shape:
            frame = np.zeros(shape, np.float32)
            frame[inner] = x[outer]
        return self._windows(frame, lines)

    def _by_group(self, array: Array) -> Array:
        """(images, lines, Q, ..., channels) as (groups, pixels, the rest). May copy."""
        pixels = math.prod(array.shape[:3])
        if self.groups == 1:
            return np.ascontiguousarray(array).reshape(1, pixels, -1)
        split = np.moveaxis(array.reshape(*array.shape[:-1], self.groups, -1), -2, 0)
        return split.reshape(self.groups, pixels, -1)

    def forward(
        self,
        x: Array,
        filters: Array,
        bias: Array | None,
        residual: Array | None,
        relu: bool,
        y: Array,
    ) -> None:
        def run(piece: tuple[slice, slice, slice]) -> None:
            images, lines, maps = piece
            windows, out = self._input_windows(x[images], lines), y[images, lines, :, maps]
            if self.is_depthwise:
                np.einsum("npqrsc,rsc->npqc", windows, filters, out=out)
            elif self.groups == 1:
                matrix = filters[0, maps].reshape(out.shape[3], -1)
                np.matmul(self._by_group(windows)[0], matrix.T, out=norm.rows(out))
            else:
                matrices = filters.reshape(*filters.shape[:2], -1).swapaxes(1, 2)
                np.matmul(self._by_group(windows), matrices, out=self._by_group(out))
            if bias is not None:
                out += bias[maps]
            if residual is not None:
                out += residual[images, lines, :, maps]
            if relu:
                np.maximum(out, 0, out=out)

        threads.each(run, self._forward_pieces())

    def _forward_pieces(self) -> list[tuple[slice, slice, slice]]:
        n, p, q, k = self.y_shape
        images, lines, maps = slice(0, n), slice(0, p), slice(0, k)
        if self.groups == 1 and n * p * q < k:  # filters outweigh patches, so cores share those out
            return [(images, lines, part) for part in threads.shares(k)]
        rows = min(self._rows_per_piece(), -(-n * p * q // threads.count()))
        if p * q <= rows:
            return [(part, lines, maps) for part in threads.pieces(n, rows // (p * q))]
        parts = threads.pieces(p, -(-rows // q))
        return [(slice(i, i + 1), part, maps) for i in range(n) for part in parts]

    def backward(
        self,
        x: Array,
        filters: Array,
        dy: Array,
        dx: Array | None,
        weight_diff: Array | None,
        bias_diff: Array | None,
    ) -> None:
        lines = slice(0, self.y_shape[1])
        step = max(self._rows_per_piece() // math.prod(self.y_shape[1:3]), 1)

        def run(share: slice) -> Array:
            total = None
            for start in range(share.start, share.stop, step):
                images = slice(start, min(start + step, share.stop))
                if dx is not None:
                    self._input_gradient(filters, dy[images], dx[images])
                if weight_diff is not None:
                    part = self._filter_gradient(self._input_windows(x[images], lines), dy[images])
                    total = part if total is None else np.add(total, part, out=total)
            return total

        totals = threads.each(run, threads.shares(len(x)))
        if bias_diff is not None:
            bias_diff += norm.column_sums(norm.rows(dy))
        if weight_diff is None:
            return
        target = weight_diff[:, :, self.taps[0], self.taps[1]]
        first, *others = (self._as_stored(total.reshape(filters.shape)) for total in totals)

        def collect(part: slice) -> None:
            for other in others:
                first[part] += other[part]
            for r, s in np.ndindex(self.kernel):
                target[part, :, r, s] += first[part, :, r, s]

        threads.each(collect, threads.batches(target))

    def _filter_gradient(self, windows: Array, dy: Array) -> Array:
        if self.is_depthwise:
            return np.einsum("npqrsc,npqc->rsc", windows, dy, order="C")
        return np.matmul(self._by_group(dy).swapaxes(1, 2), self._by_group(windows))

    def _input_gradient(self, filters: Array, dy: Array, dx: Array) -> None:
        lines = slice(0, dy.shape[1])
        shape, inner, outer = self._frame(len(dy), lines)
        if not self.is_depthwise:
            matrices = filters.reshape(*filters.shape[:2], -1)
            if (
                self.groups == 1
                and self.kernel == self.stride == (1, 1)
                and dx[outer].shape == shape == dx.shape
            ):
                np.matmul(norm.rows(dy), matrices[0], out=norm.rows(dx))
                return
            patches = np.matmul(self._by_group(dy), matrices)
            patches = np.moveaxis(
                patches.reshape(self.groups, *dy.shape[:3], *self.kernel, -1), 0, 5
            )
        frame = np.zeros(shape, np.float32)
        windows = self._windows(frame, lines)
        for r, s in np.ndindex(self.kernel):
            cells = windows[:, :, :, r, s]
            if self.is_depthwise:
                cells += dy * filters[r, s]
            else:
                cells += patches[:, :, :, r, s].reshape(cells.shape)
        if dx[outer].shape != dx.shape:
            dx.fill(0)
        dx[outer] = frame[inner]
