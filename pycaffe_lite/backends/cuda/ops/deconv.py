"""Deconvolution as a convolution of stride 1, with outputs for each cell of a stride's square.

Generated kernels put the filters in that order, and the outputs in their places.
"""

from __future__ import annotations

import math

from pycaffe_lite.backends.cuda.convolutions import Problem
from pycaffe_lite.backends.cuda.ops import filters
from pycaffe_lite.backends.cuda.ops.base import Epilogue, GpuBuilder
from pycaffe_lite.backends.cuda.ops.conv import products_for
from pycaffe_lite.backends.cuda.ops.loops import Loops
from pycaffe_lite.core import ops
from pycaffe_lite.plan.generic import NodeLowering
from pycaffe_lite.plan.ir import FusedOp, ParamRef
from pycaffe_lite.plan.lower import RefusalError
from pycaffe_lite.plan.steps import Out, Tensor
from pycaffe_lite.symbolic.arrays import Symbolic, Trace


class Deconv(NodeLowering):
    b: GpuBuilder
    op: ops.Deconv

    def __init__(self, builder: GpuBuilder, op: FusedOp) -> None:
        super().__init__(builder, op)
        (x,), (y,), window = self.node.bottom_shapes, self.node.top_shapes, self.op.window
        self.weights, self.bias = ParamRef(self.node, 0), op.parts[0].param(self.op.bias)
        taps = [-(-size // step) for size, step in zip(window.kernel, window.stride)]
        pad, maps = tuple(count - 1 for count in taps), y[1] * math.prod(window.stride)
        self.w = (maps, x[1] // self.op.group, *taps)
        squares = (x[0], maps, x[2] + pad[0], x[3] + pad[1])
        if window.dilation != (1, 1) or max(map(math.prod, (squares, self.w))) >= 2**31:
            raise RefusalError("it is dilated, or too large")
        problem = Problem("y", x, self.w, squares, (1, 1), pad, (1, 1), *builder.target.arithmetic)
        wants_dx = self.training and self.node.inputs[0].has_gradient
        wants_dw = self.training and self.weights.wants_gradient
        self.products = products_for(builder, problem, "y" + "x" * wants_dx + "w" * wants_dw)
        self.problem = self.products.problem
        self.layout = filters.Layout.of(self.w, self.problem, self.op.group)
        self.trace, self.loops = Trace(), Loops(builder)

    def _stored(self, tensor: Tensor) -> Symbolic:
        return self.trace.stored(tensor, tensor.shape)

    def _filter_views(self) -> tuple[Symbolic, Symbolic]:
        """Of one array of zeros: as the layer's weights, and in the order of the product's."""
        (inputs, outputs, height, width), (down, across) = self.weights.storage.shape, self.w[2:]
        rows, columns = self.op.window.stride
        padded = self.trace.zeros((inputs, outputs, down * rows, across * columns))
        split = padded.reshape(self.op.group, -1, outputs, down, rows, across, columns)
        flipped = split[:, :, :, ::-1, :, ::-1]
        return padded[:, :, :height, :width], flipped.transpose(0, 4, 6, 2, 1, 3, 5)

    def _output_views(self) -> tuple[Symbolic, Symbolic]:
        """Likewise, as the layer's top and in the order of the product's output."""
        (n, maps, height, width), (down, across) = self.node.top_shapes[0], self.problem.y[2:]
        (rows, columns), (top, left) = self.op.window.stride, self.op.window.pad
        whole = self.trace.zeros((n, maps, down * rows, across * columns))
        split = whole.reshape(n, self.op.group, -1, down, rows, across, columns)
        return whole[:, :, top : top + height, left : left + width], split.transpose(
            0, 1, 4, 6, 2, 3, 5
        )

    def forward(self) -> None:
        b, p = self.b, self.problem
        theirs, ours = self._filter_views()
        theirs[...] = self._stored(b.param_to_prepare(self.weights))
        weights, self.filters = b.new(self.w), b.new(p.w, b.native)
        self.loops.fill("split filters", (weights, ours.reshape(self.w)), phase="prepare")
        filters.arrange(b, self.layout, weights, self.filters)
        self.x, squares = b.value(self.node.inputs[0], b.native), b.new(p.y, b.native)
        self.products.forward(self.x, self.filters, squares, Epilogue())
        top, ours = self._output_views()
        ours[...] = self._stored(squares).reshape(ours.shape)
        if bias := b.param(self.bias):
            top = top + self._stored(bias)[:, None, None]
        self.loops.fill("place", (b.output(self.node.outputs[0], b.native, sliced=True), top))

    def backward(self) -> None:
        b, p, (value,) = self.b, self.problem, self.node.inputs
        (top, ours), squares = self._output_views(), b.new(p.y, b.native)
        top[...] = dy = self._stored(b.terms(self.node.outputs[0], b.native, most=1)[0])
        stores = [(squares, ours.reshape(p.y))]
        if diff := b.param_diff(self.bias).tensor:
            scale = b.scale_of(b.native)
            sums = dy.sum((0, 2, 3)) * (self._stored(scale)[1] if scale else 1)
            stores.append((diff, self._stored(diff) + sums))
        self.loops.fill("gather", *stores)
        if value.has_gradient:
            self.products.input_gradient(b.new_gradient(value, b.native), self.filters, squares)
        if diff := b.param_diff(self.weights).tensor:
            dw, total = self.products.filter_gradient(self.x, squares), b.new(self.w)
            assert dw
            b.combine([], total)
            filters.add_gradient(b, self.layout, dw, Out(total))
            theirs, ours = self._filter_views()
            ours[...] = self._stored(total).reshape(ours.shape)
            self.loops.fill("join filter gradient", (diff, self._stored(diff) + theirs))
