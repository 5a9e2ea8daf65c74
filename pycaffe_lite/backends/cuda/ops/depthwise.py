"""The three passes of a depthwise convolution, with the methods of `products.Products`."""

from __future__ import annotations

import math

from pycaffe_lite.backends.cuda import launch
from pycaffe_lite.backends.cuda.convolutions import Problem
from pycaffe_lite.backends.cuda.ops.base import Epilogue, GpuEmitter
from pycaffe_lite.plan.steps import Format, Out, Tensor

#: A thread keeps its channels' filters in registers, and in backward takes a whole stride's pixels.
_LONGEST_FILTER, _LONGEST_STRIDE = 7, 4


def fits(p: Problem) -> bool:
    is_depthwise = p.w[1] == 1 and p.x[1] == p.y[1] > 1
    is_small = max(map(math.prod, (p.x, p.y))) < 2**31
    is_short = max(p.w[2:]) <= _LONGEST_FILTER and max(p.stride) <= _LONGEST_STRIDE
    return is_depthwise and is_small and is_short


def _share(p: Problem, result: str) -> tuple[int, int, list[int]]:
    """A thread's channels, the blocks on a processor, and the strides that a tile spans."""
    taps, is_strided = math.prod(p.w[2:]), max(p.stride) > 1
    width = 4 if taps <= 9 else 2 if taps <= 25 else 1
    if is_strided:
        tile = [1, 2]
    elif result == "w" or not p.precision.is_narrow:
        tile = [2, 2]
    else:
        tile = [2, 4]
    return width, 2 if taps <= 9 else 1, tile


class Depthwise:
    writes_slices = False

    def __init__(self, b: GpuEmitter, problem: Problem) -> None:
        self.b, self.problem = b, problem

    def fuses(self, epilogue: tuple[str, ...]) -> bool:
        return "slopes" not in epilogue

    def taken(self, x: Tensor) -> Tensor:
        return self.b.dense(x)

    def forward(self, x: Tensor, w: Tensor, y: Tensor, epilogue: Epilogue) -> None:
        run, geometry = self._launch("y", y, x, epilogue.residual is not None)
        self.b.emit("depthwise", run, x, w, Out(y), *epilogue[:3], *geometry)

    def input_gradient(self, dx: Tensor, w: Tensor, dy: Tensor) -> None:
        run, geometry = self._launch("x", dx, dy)
        self.b.emit("depthwise input gradient", run, dy, w, Out(dx), None, None, False, *geometry)

    def filter_gradient(self, x: Tensor, dy: Tensor, diff: Out | None = None) -> Tensor:
        run, geometry = self._launch("w", dy, x)
        channels, *taps = self.problem.w
        dw = self.b.new((run.grid[1] * channels, *taps), Format(channels_last=True))
        self.b.emit("depthwise filter gradient", run, x, dy, Out(dw), *geometry)
        return dw

    def _launch(
        self, result: str, mine: Tensor, other: Tensor, has_residual: bool = False
    ) -> tuple[launch.Launch, tuple[object, ...]]:
        p, channels, sizes = self.problem, mine.shape[1], mine.shape[2:]
        widest, resident, spans = _share(p, result)
        width = math.gcd(channels, widest)
        tile = [span if dilation == 1 else 1 for span, dilation in zip(spans, p.dilation)]
        if result == "x":
            tile = [span * stride for span, stride in zip(tile, p.stride)]
            sizes = tuple(n + pad % stride for n, pad, stride in zip(sizes, p.pad, p.stride))
        names = "R", "S", "STRIDE_H", "STRIDE_W", "DILATION_H", "DILATION_W", "DOWN", "ACROSS"
        kernel = launch.kernel(
            "depthwise", "depthwise_filter_gradient" if result == "w" else "depthwise",
            **launch.storage(mine, width), BACKWARD=result == "x", RESIDUAL=has_residual,
            **dict(zip(names, (*p.w[2:], *p.stride, *p.dilation, *tile))), RESIDENT=resident,
            PREPARED=not self.b.training,
        )  # fmt: skip
        down, across = (-(-size // span) for size, span in zip(sizes, tile))
        rows, least = mine.shape[0] * down * across, 4 if result == "w" else 1
        run = self.b.over_rows(kernel, rows, channels // width, resident, least)
        geometry = channels, *mine.shape[2:], *other.shape[2:], *p.pad
        divisors = *launch.divisor(across), *launch.divisor(down)
        return run, (rows, launch.struct([*geometry, *divisors]))
