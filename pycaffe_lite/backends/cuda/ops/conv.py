"""Convolution, with folded statistics, the residual and the ReLU where it can."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from pycaffe_lite.backends.cuda import launch
from pycaffe_lite.backends.cuda.convolutions import Problem
from pycaffe_lite.backends.cuda.launch import kernel
from pycaffe_lite.backends.cuda.ops import depthwise, norm
from pycaffe_lite.backends.cuda.ops.base import GpuBuilder, GpuEmitter
from pycaffe_lite.backends.cuda.ops.products import Products
from pycaffe_lite.backends.cuda.ops.windows import Pooler
from pycaffe_lite.core import ops
from pycaffe_lite.core.arrays import Shape
from pycaffe_lite.plan.epilogues import (
    residual_of,
    slope_of,
)
from pycaffe_lite.plan.ir import FusedOp, ParamRef
from pycaffe_lite.plan.steps import ITEM_BYTES, PLAIN, Format, Out, Tensor

#: With fewer threads than this the card waits for memory, so short kernels spread their loops.
_ENOUGH_THREADS = 1 << 16


def products_for(
    b: GpuEmitter, problem: Problem, results: Sequence[str] = ()
) -> Products | depthwise.Depthwise:
    """Refuses unless it can compute these `results`."""
    if depthwise.fits(problem):
        return depthwise.Depthwise(b, problem)
    return Products(b, problem, results)


def add_filter_gradient(b: GpuEmitter, dw: Tensor, size: int, diff: Out, geometry: Shape) -> None:
    """`dw` is one or more sets of filters, of `size` elements each."""
    assert diff.tensor
    count, parts = diff.tensor.size, dw.size // size
    spread = max(min(parts // 4, _ENOUGH_THREADS // count, 32), 1).bit_length() - 1
    run = kernel("conv", "add_filter_gradient", T=launch.C_TYPES[dw.format.dtype])
    b.emit(
        "add filter gradient", run.over(count << spread), dw, parts, size, spread, diff, count,
        *geometry,
    )  # fmt: skip


class Conv:
    def __init__(self, builder: GpuBuilder, op: FusedOp) -> None:
        part = op.parts[0]
        assert isinstance(part.op, ops.Conv)
        self.b, self.op, self.window = builder, op, part.op.window
        self.weights, self.bias = ParamRef(part.node, 0), part.param(part.op.bias)
        (x,), (y,), window = part.node.bottom_shapes, part.node.top_shapes, self.window
        self.problem = Problem(
            "y", x, self.weights.storage.shape, y, window.stride, window.pad, window.dilation,
            *builder.target.arithmetic,
        )  # fmt: skip
        wants_dx = builder.plan.runs_backward(op) and op.inputs[0].has_gradient
        is_image = x[1] <= 4 and part.op.group == 1 and builder.value(op.inputs[0]).format == PLAIN
        #: The side of the squares of pixels that become channels; 0 if x is used as it is.
        self.block = 0
        if is_image and not wants_dx:
            self._pack_image()
        #: Nets of 1x1 convolutions run out of memory first, so there time is traded for it.
        self.saves_memory = self.problem.w[2:] == (1, 1) and not self.block
        wants_dw = builder.plan.runs_backward(op) and self.weights.wants_gradient
        self.products = products_for(builder, self.problem, "x" * wants_dx + "w" * wants_dw)
        wanted = {"residual": residual_of(op), "bias": True, "relu": op.find(ops.Relu)}
        self.epilogue = tuple(name for name, present in wanted.items() if present)
        self.has_epilogue = bool(self.bias or op.find(ops.Norm) or len(self.epilogue) > 1)
        self.is_fused = self.has_epilogue and self.products.fuses(self.epilogue)
        if not self.is_fused:
            products_for(builder, self.problem, "y")

    def _pack_image(self) -> None:
        """Tensor cores want channels in runs of 16 bytes, and an image has three.

        With stride 2, each 2x2 square of pixels becomes one pixel of a stride-1 convolution. On an
        H100 that takes ResNet's first layer from 0.90 to 0.37 ms in bf16.
        """
        p = self.problem
        has_tensor_cores = self.b.target.has_own_products or not p.precision.is_strict
        multiple = 16 // ITEM_BYTES[p.precision.maps] if has_tensor_cores else 1
        halves = p.stride == (2, 2) and p.dilation == (1, 1)
        self.block = 2 if halves and multiple > 1 else 1
        depth = -(-p.x[1] * self.block**2 // multiple) * multiple
        if self.block == 1:
            self.problem = replace(p, x=(p.x[0], depth, *p.x[2:]), w=(p.w[0], depth, *p.w[2:]))
            return
        taps = [-(-size // 2) for size in p.w[2:]]
        x = (p.x[0], depth, *(out + count - 1 for out, count in zip(p.y[2:], taps)))
        self.problem = replace(p, x=x, w=(p.w[0], depth, *taps), stride=(1, 1), pad=(0, 0))

    def forward(self) -> None:
        b, op = self.b, self.op
        table = norm.stored_table(b, op)
        residual = b.value(added, b.native) if (added := residual_of(op)) else None
        maps, fused, epilogue = self.problem.y[1], self.is_fused, self.epilogue
        shift = b.new((maps,), Format(b.native.dtype)) if fused else None
        shift_table = b.new((2, maps)) if self.has_epilogue and not fused else None
        self.filters = self._arranged_filters(table, shift, shift_table)
        self.x = self._packed_image() if self.block else b.value(op.inputs[0], b.native)
        self.y = b.output(op.outputs[0], b.native)
        self.pooler = Pooler(b, op) if op.find(ops.Pool) else None
        whole = b.new(self.problem.y, b.native) if self.pooler else self.y
        ending = (epilogue, shift, residual) if fused else ((), None, None)
        self.products.forward(self.x, self.filters, whole, *ending)
        if self.pooler:
            self.pooler.forward(whole, self.y)
        if shift_table:
            norm.Maps(b, self.y).normalise(self.y, shift_table, residual, slope_of(op), self.y)

    def backward(self) -> None:
        b, op = self.b, self.op
        maps = norm.Maps(b, self.y)
        terms = (
            maps.gradient_terms(op) if op.find(ops.Relu) else [b.gradient(op.outputs[0], b.native)]
        )
        g = b.new(self.y.shape, b.native) if op.find(ops.Relu) else None
        diffs = Out(None), b.param_diff(self.bias)
        maps.sum_gradients(terms, g, diffs, y=self.y if op.find(ops.Relu) else None)
        dy = g or terms[0]
        if self.pooler:
            pooled, dy = dy, b.new(self.problem.y, b.native)
            self.pooler.backward(pooled, dy)
        if op.inputs[0].has_gradient:
            # Kept from forward, float32 filters would weigh on the peak as much as the weights do.
            again = not b.precision.is_narrow or self.saves_memory
            filters = self._arranged_filters() if again else self.filters
            self.products.input_gradient(b.new_gradient(op.inputs[0], b.native), filters, dy)
        if self.weights.wants_gradient:
            dw, diff = (
                self.products.filter_gradient(self._x_again(), dy),
                b.param_diff(self.weights),
            )
            add_filter_gradient(b, dw, self.filters.size, diff, self._filter_geometry())

    def _arranged_filters(
        self,
        table: Tensor | None = None,
        shift: Tensor | None = None,
        shift_table: Tensor | None = None,
    ) -> Tensor:
        b, (maps, depth, *taps) = self.b, self.problem.w
        filters = b.new(self.problem.w, b.native)
        rows = max(min(math.prod(taps), _ENOUGH_THREADS // (maps * depth), 256), 1)
        grid = -(-maps * depth // launch.THREADS), rows
        b.emit(
            "filters", self._kernel("arrange_filters").on(grid),
            b.param_to_prepare(self.weights), b.param(self.bias), table, Out(filters), Out(shift),
            Out(shift_table), maps, *self._filter_geometry(), phase="prepare",
        )  # fmt: skip
        return filters

    def _x_again(self) -> Tensor:
        remake = self.b.remakers.get(self.op.inputs[0])
        return remake() if remake and self.saves_memory else self.x

    def _kernel(self, name: str, **defines: int) -> launch.Kernel:
        return kernel("conv", name, T=launch.C_TYPES[self.b.native.dtype], **defines)

    def _filter_geometry(self) -> tuple[int, ...]:
        return (*self.weights.storage.shape[1:], max(self.block, 1), self.problem.w[1])

    def _packed_image(self) -> Tensor:
        b = self.b
        x, packed = b.value(self.op.inputs[0], PLAIN), b.new(self.problem.x, b.native)
        images, depth, *size = packed.shape
        pixels, width = images * math.prod(size), launch.vector_width(packed)
        run = self._kernel("pack_image", C=x.shape[1], BLOCK=self.block, DEPTH=depth, V=width)
        pad = self.window.pad if self.block > 1 else (0, 0)
        b.emit("pack image", run.over(pixels), x, Out(packed), pixels, *x.shape[2:], *size, *pad)
        return packed
