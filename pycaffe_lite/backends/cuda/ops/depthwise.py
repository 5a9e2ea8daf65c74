"""The three passes of a depthwise convolution, with the methods of `products.Products`."""

from __future__ import annotations

import math

from pycaffe_lite.backends.cuda import launch
from pycaffe_lite.backends.cuda.convolutions import Problem
from pycaffe_lite.backends.cuda.ops.base import Epilogue, GpuEmitter
from pycaffe_lite.plan.steps import Format, Out, Tensor

#: A thread keeps its channels' filters in registers.
_LONGEST_FILTER = 7


def fits(p: Problem) -> bool:
    is_depthwise = p.w[1] == 1 and p.x[1] == p.y[1] > 1
    is_small = max(map(math.prod, (p.x, p.y))) < 2**31
    return is_depthwise and is_small and max(p.w[2:]) <= _LONGEST_FILTER


class Depthwise:
    writes_slices = False

    def __init__(self, b: GpuEmitter, problem: Problem) -> None:
        self.b, self.problem = b, problem

    def fuses(self, epilogue: tuple[str, ...]) -> bool:
        return "slopes" not in epilogue

    def taken(self, x: Tensor) -> Tensor:
        return self.b.dense(x)

    def forward(self, x: Tensor, w: Tensor, y: Tensor, epilogue: Epilogue) -> None:
        run, geometry = self._launch("depthwise", y, x)
        self.b.emit("depthwise", run, x, w, Out(y), *epilogue[:3], *geometry)

    def input_gradient(self, dx: Tensor, w: Tensor, dy: Tensor) -> None:
        run, geometry = self._launch("depthwise", dx, dy, backward=True)
        self.b.emit("depthwise input gradient", run, dy, w, Out(dx), None, None, False, *geometry)

    def filter_gradient(self, x: Tensor, dy: Tensor, diff: Out | None = None) -> Tensor:
        run, geometry = self._launch("depthwise_filter_gradient", dy, x)
        channels, *taps = self.problem.w
        dw = self.b.new((run.grid[1] * channels, *taps), Format(channels_last=True))
        self.b.emit("depthwise filter gradient", run, x, dy, Out(dw), *geometry)
        return dw

    def _launch(
        self, name: str, mine: Tensor, other: Tensor, backward: bool = False
    ) -> tuple[launch.Launch, tuple[object, ...]]:
        p = self.problem
        channels, _, down, across = p.w
        width = math.gcd(channels, 4 if down * across <= 9 else 2 if down * across <= 25 else 1)
        # Neighbouring pixels share most of their windows, if registers allow a strip of them.
        has_strips = p.dilation[1] == 1 and across > 1 and not (backward and p.stride[1] > 1)
        strip = (4 if p.precision.is_narrow and p.stride[1] == 1 else 2) if has_strips else 1
        kernel = launch.kernel(
            "depthwise", name, **launch.storage(mine, width), R=down, S=across, STRIP=strip,
            STRIDE_H=p.stride[0], STRIDE_W=p.stride[1], BACKWARD=backward,
        )  # fmt: skip
        strips = -(-mine.shape[3] // strip)
        rows = mine.shape[0] * mine.shape[2] * strips
        run = self.b.over_rows(kernel, rows, channels // width, 2, 1 if name == "depthwise" else 4)
        geometry = *mine.shape[2:], *other.shape[2:], *p.pad, *p.dilation
        divisors = *launch.divisor(strips), *launch.divisor(mine.shape[2])
        return run, (rows, launch.struct([channels, *geometry, *divisors]))
