"""The three passes of a convolution, each by cuDNN or by kernels/products.cu.

Our kernels take fp32, for which cuDNN has no tensor cores, and passes too small or too thin for
cuDNN's tiles.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from pycaffe_lite.backends.cuda import launch
from pycaffe_lite.backends.cuda.convolutions import Problem, Routine
from pycaffe_lite.backends.cuda.ops import gathers, tiles
from pycaffe_lite.backends.cuda.ops.base import GpuEmitter
from pycaffe_lite.plan.lower import RefusalError
from pycaffe_lite.plan.steps import ITEM_BYTES, Format, Out, Tensor

#: Below this many multiplications, keeping all 24 bits costs no time.
LEAST_TO_ROUND = 4_000_000
#: In tf32 and bf16, cuDNN is the faster from this many multiplications.
LEAST_FOR_CUDNN = 400_000_000


class Products:
    def __init__(self, b: GpuEmitter, problem: Problem, results: Sequence[str]) -> None:
        self.b, self.problem = b, problem
        self._width = 16 // ITEM_BYTES[b.native.dtype]
        is_strict = problem.precision.is_strict
        may = b.target.has_own_products and gathers.fits(problem)
        is_small = problem.multiplications < LEAST_FOR_CUDNN
        # cuDNN pads such channels first, with up to seven more kernels.
        is_small_and_ragged = is_small and math.gcd(problem.x[1], problem.y[1]) % self._width > 0
        self._own_forward = may and (is_strict or is_small or problem.x[1] <= 16)
        is_image = problem.x[1] < 4  # which would leave our narrowest tile four fifths empty
        self._own_input_gradient = may and (is_small_and_ragged or (is_strict and not is_image))
        is_thin = not problem.precision.is_narrow and (is_small or problem.y[1] <= 64)
        self._own_filter_gradient = may and (is_strict or is_thin or is_small_and_ragged)
        self._parts = 3 if is_strict and problem.multiplications < LEAST_TO_ROUND else 2
        # A ReLU that rounding flips changes gradients far more than the rounding itself does, so
        # a pass that will be differentiated keeps all 24 bits.
        self._forward_parts = 3 if is_strict and b.training else self._parts
        own = {
            "y": self._own_forward,
            "x": self._own_input_gradient,
            "w": self._own_filter_gradient,
        }
        for result in results:
            if not own[result]:
                self._routine(result)

    def fuses(self, epilogue: tuple[str, ...]) -> bool:
        """Whether `forward` can include `epilogue`, and then beats a separate kernel.

        Without tensor cores cuDNN does not, and for groups it is 20 to 30 times slower.
        """
        p = self.problem
        if self._own_forward:
            return True
        if p.precision.is_strict or p.x[1] != p.w[1]:
            return False
        return self.b.target.library.find(replace(p, epilogue=epilogue)) is not None

    def forward(
        self,
        x: Tensor,
        w: Tensor,
        y: Tensor,
        epilogue: tuple[str, ...],
        bias: Tensor | None,
        residual: Tensor | None,
    ) -> None:
        if self._own_forward:
            gather = gathers.forward(self.problem, self._width)
            ending = bias, residual, "relu" in epilogue
            self._convolve("convolve", gather, self._forward_parts, x, w, y, ending)
        else:
            self._call("convolve", self._routine("y", epilogue), x, w, Out(y), bias, residual)

    def input_gradient(self, dx: Tensor, w: Tensor, dy: Tensor) -> None:
        if not self._own_input_gradient:
            self._call("input gradient", self._routine("x"), Out(dx), w, dy)
            return
        for gather in gathers.backward(self.problem, self._width):
            self._convolve("input gradient", gather, self._parts, dy, w, dx, (None, None, False))

    def filter_gradient(self, x: Tensor, dy: Tensor) -> Tensor:
        """One or more sets of filters, which add up to the gradient."""
        b, p = self.b, self.problem
        if not self._own_filter_gradient:
            dw = b.new(p.w, b.native)
            self._call("filter gradient", self._routine("w"), x, Out(dw), dy)
            return dw
        gather, parts = gathers.forward(p, 4), 1 if p.precision.is_narrow else self._parts
        tile, pixels = tiles.for_filter_gradient(gather, parts, b.target.processors)
        grid = tile.blocks(gather.outputs, gather.depth), -(-gather.pixels // pixels)
        dw = b.new((grid[1] * p.w[0], *p.w[1:]), Format(channels_last=True))
        run = self._kernel("filter_gradient", gather, parts, x, **tile._asdict())
        b.emit(
            "filter gradient", run.on(grid, (tile.threads,)), x, dy, Out(dw), gather.outputs,
            pixels, gather.windows, gather.filters.struct,
        )  # fmt: skip
        return dw

    def _convolve(
        self,
        name: str,
        gather: gathers.Gather,
        parts: int,
        source: Tensor,
        w: Tensor,
        target: Tensor,
        ending: tuple[Tensor | None, Tensor | None, bool],
    ) -> None:
        b = self.b
        tile = tiles.for_convolving(gather, parts, b.target.processors)
        pairs = -(-gather.outputs // tile.columns) * tile.columns // 16
        count = gather.steps * pairs * 32
        packed = b.new((max(count, 1) * parts * 16,), Format("uint8"))
        b.emit(
            "pack filters", self._kernel("pack_filters", gather, parts, w, MT=1).over(count), w,
            Out(packed), count, pairs, gather.outputs, gather.windows, gather.filters.struct,
            phase="prepare",
        )  # fmt: skip
        run = self._kernel("convolve", gather, parts, source, **tile._asdict())
        grid = (tile.blocks(gather.pixels, gather.outputs),)
        # It reads the filters at once, so it may start early only if they were prepared.
        b.emit(
            name, run.on(grid, (tile.threads,), early=not b.training), source, packed,
            Out(target), *ending, gather.outputs, gather.windows, gather.target.struct,
        )  # fmt: skip

    def _kernel(
        self, name: str, gather: gathers.Gather, parts: int, like: Tensor, **tile: int
    ) -> launch.Kernel:
        return launch.kernel(
            "products", name, PARTS=parts, **launch.storage(like, gather.width),
            X_UNIT=math.gcd(gather.source[1], gather.width), Y_UNIT=math.gcd(gather.outputs, 4),
            **tile,
        )  # fmt: skip

    def _routine(self, result: str, epilogue: tuple[str, ...] = ()) -> Routine:
        routine = self.b.target.library.find(
            replace(self.problem, result=result, epilogue=epilogue)
        )
        if routine is None:
            raise RefusalError("cuDNN has no routine for this convolution")
        return routine

    def _call(self, name: str, routine: Routine, *arrays: Tensor | Out | None) -> None:
        workspace = self.b.new((max(routine.workspace_bytes, 1),), Format("uint8"))
        self.b.emit(name, routine, *arrays[:3], Out(workspace), *arrays[3:])
