"""Convolution through cuDNN, with folded statistics, the residual and the ReLU where it can."""

from __future__ import annotations

import math
import os
from dataclasses import replace

from pycaffe_lite.backends.cuda import launch
from pycaffe_lite.backends.cuda.convolutions import Problem, Routine
from pycaffe_lite.backends.cuda.launch import kernel
from pycaffe_lite.backends.cuda.ops import norm
from pycaffe_lite.backends.cuda.ops.base import GpuBuilder
from pycaffe_lite.layers.convolution import Convolution
from pycaffe_lite.plan.ir import Chain, ParamRef
from pycaffe_lite.plan.lower import UnsupportedError
from pycaffe_lite.plan.steps import PLAIN, Format, Out, Tensor


class Conv:
    def __init__(self, builder: GpuBuilder, chain: Chain) -> None:
        assert chain.conv
        layer = chain.conv.layer
        assert isinstance(layer, Convolution)
        self.b, self.chain, self.layer = builder, chain, layer
        self.weights = ParamRef(chain.conv, 0)
        self.bias = ParamRef(chain.conv, 1) if layer.bias_term else None
        x, y = builder.shape(chain.x), builder.shape(chain.y)
        self.problem = Problem(
            "y", x, self.weights.blob._shape, y, layer.stride, layer.pad, layer.dilation,
            builder.precision,
        )  # fmt: skip
        wants_dx = builder.runs_backward(chain) and chain.x.has_gradient
        is_image = x[1] <= 4 and layer.group == 1 and builder.value(chain.x).format == PLAIN
        #: The side of the squares of pixels that become channels; 0 if x is used as it is.
        self.block = 0
        if is_image and not wants_dx:
            self._pack_image()

    def _pack_image(self) -> None:
        """Tensor cores want channels in eights, and an image has three.

        With stride 2, each 2x2 square of pixels becomes one pixel of a stride-1 convolution. On an
        H100 that takes ResNet's first layer from 0.90 to 0.37 ms in bf16.
        """
        p = self.problem
        strict = p.precision == "fp32" and not os.environ.get("X_STEM")
        self.block = 2 if p.stride == (2, 2) and p.dilation == (1, 1) and not strict else 1
        multiple = 1 if strict else 8 if p.precision == "bf16" else 4
        if os.environ.get("X_STEM") == "16":
            multiple = 8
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
        fused = self._fused_routine() if has_epilogue else None
        maps = self.problem.y[1]
        shift = b.new((maps,), Format(b.native.dtype)) if fused else None
        shift_table = b.new((2, maps)) if has_epilogue and not fused else None
        self.filters = b.new(self.problem.w, b.native)
        b.emit(
            "filters", self._kernel("arrange_filters").over(maps * self.problem.w[1]),
            b.param(self.weights), b.param(self.bias), table, Out(self.filters), Out(shift),
            Out(shift_table), maps, *self._filter_geometry(), phase="prepare",
        )  # fmt: skip
        self.x = self._packed_image() if self.block else b.value(chain.x, b.native)
        self.y = b.output(chain.y, b.native)
        if fused:
            self._run("convolve", fused, self.x, self.filters, Out(self.y), shift, residual)
            return
        raw = b.new(self.y.shape, b.native) if has_epilogue else self.y
        self._run("convolve", self._routine("y"), self.x, self.filters, Out(raw))
        if has_epilogue:
            norm.Maps(b, raw).normalise(raw, shift_table, residual, chain.slope, self.y)

    def backward(self) -> None:
        b, chain = self.b, self.chain
        maps = norm.Maps(b, self.y)
        terms = maps.gradient_terms(chain) if chain.relu else [b.gradient(chain.y, b.native)]
        g = b.new(self.y.shape, b.native) if chain.relu else None
        diffs = Out(None), b.param_diff(self.bias)
        maps.sum_gradients(terms, g, diffs, y=self.y if chain.relu else None)
        dy = g or terms[0]
        if chain.x.has_gradient:
            dx = b.new_gradient(chain.x, b.native)
            self._run("input gradient", self._routine("x"), Out(dx), self.filters, dy)
        if self.weights.wants_gradient:
            dw, count = b.new(self.problem.w, b.native), self.weights.blob._count
            self._run("filter gradient", self._routine("w"), self.x, Out(dw), dy)
            b.emit(
                "add filter gradient", self._kernel("add_filter_gradient").over(count),
                dw, b.param_diff(self.weights), count, *self._filter_geometry(),
            )  # fmt: skip

    def _fused_routine(self) -> Routine | None:
        # cuDNN's fused grouped convolutions are 20 to 30 times slower than its plain ones.
        if self.layer.group > 1 or (
            self.problem.precision == "fp32" and not os.environ.get("X_FUSE")
        ):
            return None
        wanted = {"residual": self.chain.add, "bias": True, "relu": self.chain.relu}
        epilogue = tuple(name for name, present in wanted.items() if present)
        return self.b.library.find(replace(self.problem, epilogue=epilogue))

    def _routine(self, result: str) -> Routine:
        routine = self.b.library.find(replace(self.problem, result=result))
        if routine is None:
            raise UnsupportedError(self.layer.where, "cuDNN has no routine for this convolution")
        return routine

    def _run(self, name: str, routine: Routine, *arrays: Tensor | Out | None) -> None:
        workspace = self.b.new((max(routine.workspace_bytes, 1),), Format("uint8"))
        self.b.emit(name, routine, *arrays[:3], Out(workspace), *arrays[3:])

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
