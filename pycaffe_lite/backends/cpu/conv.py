"""The lowering of a convolution and what is fused with it: which method, on which filters."""

from __future__ import annotations

import math

import numpy as np

from pycaffe_lite.arrays import Array
from pycaffe_lite.backends.cpu import norm, threads
from pycaffe_lite.backends.cpu.depthwise import Depthwise
from pycaffe_lite.backends.cpu.direct import Direct, Finish
from pycaffe_lite.backends.cpu.geometry import Geometry
from pycaffe_lite.backends.cpu.primitives import column_sums, lines
from pycaffe_lite.backends.cpu.winograd import Winograd
from pycaffe_lite.layers.batch_norm import BatchNorm
from pycaffe_lite.layers.convolution import Convolution
from pycaffe_lite.plan.ir import Chain, ParamRef
from pycaffe_lite.plan.lower import Builder
from pycaffe_lite.plan.steps import Out

#: Filters are transposed this many at a time, so that each cache line is written whole.
_FILTER_BLOCK = 32


class Conv:
    def __init__(self, builder: Builder, chain: Chain) -> None:
        assert chain.conv
        assert isinstance(chain.conv.layer, Convolution)
        self.b, self.chain = builder, chain
        self.weights = ParamRef(chain.conv, 0)
        self.bias = ParamRef(chain.conv, 1) if chain.conv.layer.bias_term else None
        geometry = Geometry.of(chain.conv.layer, builder.shape(chain.x), builder.shape(chain.y))
        self.code = _Code(geometry, builder.runs_backward(chain))

    def forward(self) -> None:
        b, chain, code = self.b, self.chain, self.code
        table = norm.emit_table(b, chain, None)
        self.filters = b.new(code.stored_shape)
        bias = b.new(code.geometry.y_shape[2:]) if table or self.bias else None
        sources = b.param(self.weights), b.param(self.bias), table
        b.emit("filters", code.arrange, *sources, Out(self.filters), Out(bias), phase="prepare")
        transformed = None
        if code.winograd and not self._zeros_matter():
            transformed = b.new(code.winograd.filter_shape)
            transform = code.winograd.transform_filters
            b.emit("Winograd filters", transform, self.filters, Out(transformed), phase="prepare")
        self.x = b.value(chain.x, b.native)
        residual = b.value(chain.residual, b.native) if chain.residual else None
        self.y = b.output(chain.y, b.native)
        operands = self.x, self.filters, transformed, bias, residual, chain.relu is not None
        b.emit("convolve by Winograd" if transformed else "convolve", code.forward, *operands,
               Out(self.y))  # fmt: skip

    def backward(self) -> None:
        b, chain = self.b, self.chain
        g = norm.emit_gate(b, chain, self.y) if chain.relu else b.gradient(chain.y, b.native)
        dx = Out(b.new_gradient(chain.x, b.native) if chain.x.has_gradient else None)
        diffs = b.param_diff(self.weights), b.param_diff(self.bias)
        name = "convolve backward by Winograd" if self.code.winograd else "convolve backward"
        b.emit(name, self.code.backward, self.x, self.filters, g, dx, *diffs)

    def _zeros_matter(self) -> bool:
        """Whether gradients may depend on y being exactly 0, as where its terms cancel.

        Winograd leaves rounding noise there, which would open a ReLU that Caffe keeps shut.
        Subtracting the batch's mean moves those cells away from 0.
        """
        reader = self.chain.y.reader
        layer = None if reader is None else self.b.plan.graph.nodes[reader].layer
        centred = type(layer) is BatchNorm and layer.updates_statistics
        return self.b.runs_backward(self.chain) and not centred


class _Code:
    def __init__(self, geometry: Geometry, training: bool) -> None:
        self.geometry = geometry
        depthwise = Depthwise.suits(geometry)
        self.direct = (Depthwise if depthwise else Direct)(geometry, training)
        self.winograd = Winograd.of(geometry, training)
        r, s, c, k = shape = geometry.filter_shape
        #: BLAS reads (R, S, C, K) a tenth faster than (K, R, S, C), but for large filters that
        #: does not pay for transposing them at every step.
        self._by_filter = (
            training and not (depthwise or self.winograd)
            and math.prod(shape) > threads.CACHED_ELEMENTS
        )  # fmt: skip
        self.stored_shape = (k, r, s, c) if self._by_filter else shape
        self._blocks = threads.split(
            k, -(-math.prod(shape) // threads.CACHED_ELEMENTS), _FILTER_BLOCK
        )

    def _filters(self, stored: Array) -> Array:
        return stored.transpose(1, 2, 3, 0) if self._by_filter else stored

    def _as_filters(self, weights: Array) -> Array:
        """A view (R, S, C, K) of an array in Caffe's order."""
        return weights.transpose(2, 3, 1, 0)[self.geometry.taps]

    def arrange(
        self, weights: Array, bias: Array | None, table: Array | None, stored: Array, shift: Array
    ) -> None:
        source, target = self._as_filters(weights), self._filters(stored)

        def run(part: slice) -> None:
            target[..., part] = source[..., part]
            if table is not None:
                target[..., part] *= table[0, part]

        threads.each(run, self._blocks)
        if table is not None:
            shift[...] = table[1] if bias is None else table[1] + table[0] * bias
        elif bias is not None:
            shift[...] = bias

    def forward(
        self,
        x: Array,
        stored: Array,
        transformed: Array | None,
        bias: Array | None,
        residual: Array | None,
        relu: bool,
        y: Array,
    ) -> None:
        finish = Finish(bias, residual, relu)
        winograd = None if transformed is None else self.winograd
        filters = self._filters(stored)
        if not (winograd and winograd.forward(x, filters, transformed, finish, y)):
            self.direct.forward(x, filters, finish, y)

    def backward(
        self,
        x: Array,
        stored: Array,
        dy: Array,
        dx: Array | None,
        weight_diff: Array | None,
        bias_diff: Array | None,
    ) -> None:
        filters, winograd = self._filters(stored), self.winograd
        if bias_diff is not None:
            parts = threads.batches(lines(dy))
            bias_diff += np.sum(threads.each(lambda p: column_sums(lines(dy)[p]), parts), axis=0)
        if dx is not None and not (winograd and winograd.input_gradient(filters, dy, dx)):
            self.direct.input_gradient(filters, dy, dx)
        if weight_diff is None:
            return
        total = winograd.filter_gradient(x, dy) if winograd else None
        if total is None:
            total = self.direct.filter_gradient(x, dy, like=filters)
        target = self._as_filters(weight_diff)

        def collect(part: slice) -> None:
            # NumPy copies in the target's order, so the taps would make its inner loop short.
            arranged = np.empty_like(target[..., part])
            for tap in np.ndindex(self.geometry.kernel):
                arranged[tap] = total[tap][:, part]
            target[..., part] += arranged

        threads.each(collect, self._blocks)
