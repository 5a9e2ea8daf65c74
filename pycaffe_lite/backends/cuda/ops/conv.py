"""Convolution, with folded statistics, the residual and the ReLU where it can."""

from __future__ import annotations

import math
from dataclasses import replace

from pycaffe_lite.backends.cuda import launch
from pycaffe_lite.backends.cuda.convolutions import Problem
from pycaffe_lite.backends.cuda.launch import kernel
from pycaffe_lite.backends.cuda.ops import depthwise, norm
from pycaffe_lite.backends.cuda.ops.base import GpuBuilder
from pycaffe_lite.backends.cuda.ops.products import Products
from pycaffe_lite.backends.cuda.ops.windows import Pooler
from pycaffe_lite.layers.convolution import Convolution
from pycaffe_lite.plan.ir import Chain, ParamRef
from pycaffe_lite.plan.steps import PLAIN, Format, Out, Tensor

#: With fewer threads than this the card waits for memory, so short kernels spread their loops.
_ENOUGH_THREADS = 1 << 16


class Conv:
    def __init__(self, builder: GpuBuilder, chain: Chain) -> None:
        assert chain.conv
        layer = chain.conv.layer
        assert isinstance(layer, Convolution)
        self.b, self.chain, self.layer = builder, chain, layer
        self.weights = ParamRef(chain.conv, 0)
        self.bias = ParamRef(chain.conv, 1) if layer.bias_term else None
        (x,), (y,) = chain.conv.bottom_shapes, chain.conv.top_shapes
        self.problem = Problem(
            "y", x, self.weights.blob._shape, y, layer.stride, layer.pad, layer.dilation,
            *builder.arithmetic,
        )  # fmt: skip
        wants_dx = builder.runs_backward(chain) and chain.x.has_gradient
        is_image = x[1] <= 4 and layer.group == 1 and builder.value(chain.x).format == PLAIN
        #: The side of the squares of pixels that become channels; 0 if x is used as it is.
        self.block = 0
        if is_image and not wants_dx:
            self._pack_image()
        #: Nets of 1x1 convolutions run out of memory first, so there time is traded for it.
        self.saves_memory = self.problem.w[2:] == (1, 1) and not self.block
        self.products = (
            depthwise.Depthwise(builder, self.problem)
            if depthwise.fits(self.problem)
            else Products(builder, self.problem, layer.where)
        )

    def _pack_image(self) -> None:
        """Tensor cores want channels in runs of 16 bytes, and an image has three.

        With stride 2, each 2x2 square of pixels becomes one pixel of a stride-1 convolution. On an
        H100 that takes ResNet's first layer from 0.90 to 0.37 ms in bf16.
        """
        p = self.problem
        multiple = {"fp32": 4 if self.b.has_own_products else 1, "tf32": 4, "bf16": 8}[p.precision]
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
        b, chain = self.b, self.chain
        table = norm.stored_table(b, chain)
        residual = b.value(chain.residual, b.native) if chain.residual else None
        has_epilogue = bool(table or self.bias or residual or chain.relu)
        wanted = {"residual": residual, "bias": True, "relu": chain.relu}
        epilogue = tuple(name for name, present in wanted.items() if present)
        fused = has_epilogue and self.products.fuses(epilogue)
        maps = self.problem.y[1]
        shift = b.new((maps,), Format(b.native.dtype)) if fused else None
        shift_table = b.new((2, maps)) if has_epilogue and not fused else None
        self.filters = self._arranged_filters(table, shift, shift_table)
        self.x = self._packed_image() if self.block else b.value(chain.x, b.native)
        self.y = b.output(chain.y, b.native)
        self.pooler = Pooler(b, chain.pool, b.runs_backward(chain)) if chain.pool else None
        whole = b.new(self.problem.y, b.native) if self.pooler else self.y
        ending = (epilogue, shift, residual) if fused else ((), None, None)
        self.products.forward(self.x, self.filters, whole, *ending)
        if self.pooler:
            self.pooler.forward(whole, self.y)
        if shift_table:
            norm.Maps(b, self.y).normalise(self.y, shift_table, residual, chain.slope, self.y)

    def backward(self) -> None:
        b, chain = self.b, self.chain
        maps = norm.Maps(b, self.y)
        terms = maps.gradient_terms(chain) if chain.relu else [b.gradient(chain.y, b.native)]
        g = b.new(self.y.shape, b.native) if chain.relu else None
        diffs = Out(None), b.param_diff(self.bias)
        maps.sum_gradients(terms, g, diffs, y=self.y if chain.relu else None)
        dy = g or terms[0]
        if self.pooler:
            pooled, dy = dy, b.new(self.problem.y, b.native)
            self.pooler.backward(pooled, dy)
        if chain.x.has_gradient:
            # Kept from forward, float32 filters would weigh on the peak as much as the weights do.
            again = b.native.dtype == "float32" or self.saves_memory
            filters = self._arranged_filters() if again else self.filters
            self.products.input_gradient(b.new_gradient(chain.x, b.native), filters, dy)
        if self.weights.wants_gradient:
            self._add_filter_gradient(self.products.filter_gradient(self._x_again(), dy))

    def _add_filter_gradient(self, dw: Tensor) -> None:
        count, parts = self.weights.blob._count, dw.size // self.filters.size
        spread = max(min(parts // 4, _ENOUGH_THREADS // count, 32), 1).bit_length() - 1
        run = kernel("conv", "add_filter_gradient", T=launch.C_TYPES[dw.format.dtype])
        self.b.emit(
            "add filter gradient", run.over(count << spread), dw, parts, self.filters.size, spread,
            self.b.param_diff(self.weights), count, *self._filter_geometry(),
        )  # fmt: skip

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
        remake = self.b.remakers.get(self.chain.x)
        return remake() if remake and self.saves_memory else self.x

    def _kernel(self, name: str, **defines: int) -> launch.Kernel:
        return kernel("conv", name, T=launch.C_TYPES[self.b.native.dtype], **defines)

    def _filter_geometry(self) -> tuple[int, ...]:
        return (*self.weights.blob._shape[1:], max(self.block, 1), self.problem.w[1])

    def _packed_image(self) -> Tensor:
        b = self.b
        x, packed = b.value(self.chain.x, PLAIN), b.new(self.problem.x, b.native)
        images, depth, *size = packed.shape
        pixels, width = images * math.prod(size), launch.vector_width(packed)
        run = self._kernel("pack_image", C=x.shape[1], BLOCK=self.block, DEPTH=depth, V=width)
        pad = self.layer.pad if self.block > 1 else (0, 0)
        b.emit("pack image", run.over(pixels), x, Out(packed), pixels, *x.shape[2:], *size, *pad)
        return packed
