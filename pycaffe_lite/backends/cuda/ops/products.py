"""The three passes of a convolution, as cuDNN calls. kernels/split.cu explains split operands."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from pycaffe_lite import debugging
from pycaffe_lite.arrays import Shape
from pycaffe_lite.backends.cuda.convolutions import Problem, Routine
from pycaffe_lite.backends.cuda.launch import kernel
from pycaffe_lite.backends.cuda.ops.base import GpuBuilder
from pycaffe_lite.errors import Where
from pycaffe_lite.plan.lower import UnsupportedError
from pycaffe_lite.plan.steps import Format, Out, Tensor

#: Splitting costs a launch and a pass over x. It pays from this many multiplications, in all and
#: for each element of x.
LEAST_TO_SPLIT = 4_000_000
LEAST_INTENSITY = 60
#: With fewer outputs than this, most processors would have no tile of them.
MOST_OUTPUTS_BY_PATCHES = 1 << 19


def may_split(b: GpuBuilder) -> bool:
    return (
        b.arithmetic.precision == "fp32" and b.library.has_bf16 and not debugging.disabled("split")
    )


class Products:
    def __init__(self, b: GpuBuilder, problem: Problem, where: Where) -> None:
        self.b, self.problem, self.where = b, problem, where
        p = problem
        self.splits = (
            may_split(b)
            and p.x[1] == p.w[1]
            and p.w[0] % 8 == p.w[1] % 8 == 0
            and p.multiplications >= max(LEAST_TO_SPLIT, LEAST_INTENSITY * math.prod(p.x))
            and 3 * max(map(math.prod, (p.x, p.w, p.y))) < 2**31
        )
        # A ReLU that rounding flips changes gradients far more than the rounding itself does, so
        # a pass that will be differentiated keeps all 24 bits.
        self._splits_forward = self.splits and not b.plan.training
        self._forward = problem
        if self._splits_forward:
            self._forward = replace(p, precision="split", x=_tripled(p.x, 1), w=_tripled(p.w, 1))
        # cuDNN does not share a long sum among processors when it widens the result, so on an H100
        # one 7x7 image took 0.17 ms a layer. cuBLAS does.
        patches = 3 * p.multiplications // p.y[1]
        self._uses_patches = (
            self._splits_forward
            and math.prod(p.y) <= MOST_OUTPUTS_BY_PATCHES
            and patches < 16 << 20
        )

    def fused(self, epilogue: tuple[str, ...]) -> Routine | None:
        """The routine that includes `epilogue`, if there is one and it beats a separate kernel.

        Without tensor cores it does not, and for groups it is 20 to 30 times slower.
        """
        p = self._forward
        if p.precision == "fp32" or p.x[1] != p.w[1] or self._uses_patches:
            return None
        return self.b.library.find(replace(p, epilogue=epilogue))

    def forward(
        self, x: Tensor, w: Tensor, y: Tensor, fused: Routine | None, *epilogue: Tensor | None
    ) -> None:
        routine = fused
        if self._uses_patches:
            routine = self.b.library.patch_product
        elif self._splits_forward and not routine:
            routine = self.b.library.find(self._forward)
        if self._splits_forward and routine:
            x = self._split_patches(x) if self._uses_patches else self._split(x, 1, low_at=1)
            w = self._split(w, 1, low_at=0, phase="prepare")
        self._emit("convolve", routine or self._unsplit("y"), x, w, Out(y), *epilogue)

    def input_gradient(self, dx: Tensor, w: Tensor, dy: Tensor) -> None:
        p = self.problem
        if routine := self._split_routine("x", w=_tripled(p.w, 0), y=_tripled(p.y, 1)):
            w, dy = self._split(w, 0, low_at=1), self._split(dy, 1, low_at=0)
        self._emit("input gradient", routine or self._unsplit("x"), Out(dx), w, dy)

    def filter_gradient(self, x: Tensor, dy: Tensor) -> Tensor:
        """Split operands make three groups, so the result is then three sets of filters to add."""
        p = self.problem
        shape = _tripled(p.w, 0)
        if routine := self._split_routine("w", x=_tripled(p.x, 1), w=shape, y=_tripled(p.y, 1)):
            x, dy = self._split(x, 1, low_at=1), self._split(dy, 1, low_at=0)
        dw = self.b.new(shape if routine else p.w, self.b.native)
        self._emit("filter gradient", routine or self._unsplit("w"), x, Out(dw), dy)
        return dw

    def _split_routine(self, result: str, **shapes: Any) -> Routine | None:
        problem = replace(self.problem, result=result, precision="split", **shapes)
        return self.b.library.find(problem) if self.splits else None

    def _split_patches(self, x: Tensor) -> Tensor:
        p = self.problem
        shape = (math.prod(p.y) // p.y[1], 3 * math.prod(p.w[1:]))
        patches = self.b.new(shape, Format("bfloat16"))
        count = patches.size // 24
        self.b.emit(
            "split patches", kernel("split", "split_patches", LOW_AT=1).over(count), x,
            Out(patches), count, *p.x[1:], *p.y[2:], *p.w[2:], *p.stride, *p.pad, *p.dilation,
        )  # fmt: skip
        return patches

    def _split(self, tensor: Tensor, axis: int, low_at: int, phase: str | None = None) -> Tensor:
        b, key = self.b, (tensor, axis, low_at)
        if key not in b.splits:
            b.splits[key] = b.new(_tripled(tensor.shape, axis), Format("bfloat16", True))
            count, inner = tensor.size // 8, tensor.shape[1] if axis else tensor.size
            run = kernel("split", "split", LOW_AT=low_at).over(count)
            b.emit("split", run, tensor, Out(b.splits[key]), count, inner, phase=phase)
        return b.splits[key]

    def _unsplit(self, result: str) -> Routine:
        """The routine for the operands as they are."""
        routine = self.b.library.find(replace(self.problem, result=result))
        if routine is None:
            raise UnsupportedError(self.where, "cuDNN has no routine for this convolution")
        return routine

    def _emit(self, name: str, routine: Routine, *arrays: Tensor | Out | None) -> None:
        workspace = self.b.new((max(routine.workspace_bytes, 1),), Format("uint8"))
        self.b.emit(name, routine, *arrays[:3], Out(workspace), *arrays[3:])


def _tripled(shape: Shape, axis: int) -> Shape:
    return tuple(3 * size if i == axis else size for i, size in enumerate(shape))
