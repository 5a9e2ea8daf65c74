"""The three passes of a convolution, each by cuDNN or by kernels/products.cu.

Our kernels take fp32, for which cuDNN has no tensor cores, and passes too small or too thin for
cuDNN's tiles.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from pycaffe_lite.backends.cuda import launch
from pycaffe_lite.backends.cuda.convolutions import Problem, Routine
from pycaffe_lite.backends.cuda.ops import gathers, tiles
from pycaffe_lite.backends.cuda.ops.base import Epilogue, GpuEmitter, Target
from pycaffe_lite.core.arrays import Array
from pycaffe_lite.plan.lower import RefusalError
from pycaffe_lite.plan.steps import ITEM_BYTES, Format, Out, Tensor

#: Below this many multiplications, keeping all 24 bits costs no time.
LEAST_TO_ROUND = 4_000_000
#: In tf32 and bf16, cuDNN is the faster from this many multiplications.
LEAST_FOR_CUDNN = 400_000_000
#: From this many weights, cuBLAS may add a 1x1 filter's gradient straight to its diff.
LEAST_FOR_CUBLAS = 1 << 21
#: cuDNN copies groups apart. Up to this many are faster as one product, zeros and all.
_FEW_GROUPS = 3


def _add_product(matmul: Callable[..., object], x: Array, dy: Array, diff: Array) -> None:
    inputs, outputs = x.shape[-1], dy.shape[-1]
    matmul(dy.reshape(-1, outputs).T, x.reshape(-1, inputs), diff.reshape(outputs, inputs), True)


def merged_groups(p: Problem, target: Target) -> Problem | None:
    """The same convolution with fewer groups, whose filters have zeros, if that is the faster.

    For our kernels, as many groups become one as fill a tile.
    """
    is_thin = p.w[1] < 4  # cuDNN is slow at these
    if p.groups == 1:
        return None
    if not (p.precision.is_strict or target.is_quick or is_thin):
        return replace(p, w=(p.w[0], p.x[1], *p.w[2:])) if p.groups <= _FEW_GROUPS else None
    divisors = (count for count in range(1, p.groups) if p.groups % count == 0)
    wide = (n for n in divisors if n * p.w[1] >= 8 and n * p.w[0] >= 32 * p.groups)
    merged = replace(p, w=(p.w[0], p.w[1] * next(wide, p.groups), *p.w[2:]))
    return merged if target.has_own_products and gathers.fits(merged) else None


class Products:
    def __init__(
        self, b: GpuEmitter, problem: Problem, results: Sequence[str], own_groups: bool
    ) -> None:
        self.b, self.problem = b, problem
        self._width = 16 // ITEM_BYTES[b.native.dtype]
        is_strict, is_quick = problem.precision.is_strict, b.target.is_quick
        may = b.target.has_own_products and gathers.fits(problem)
        may = may and (own_groups or problem.groups == 1)
        always = is_quick or own_groups
        is_small = problem.multiplications < LEAST_FOR_CUDNN
        # cuDNN pads such channels first, with up to seven more kernels.
        is_small_and_ragged = is_small and math.gcd(problem.x[1], problem.y[1]) % self._width > 0
        is_narrow, depth = problem.precision.is_narrow, math.prod(problem.w[1:])
        is_shallow = problem.x[1] <= 16 or (is_narrow and depth <= 64)
        self._own_forward = may and (always or is_strict or is_small or is_shallow)
        is_image = problem.x[1] < 4  # which would leave our narrowest tile four fifths empty
        self._own_input_gradient = may and (
            always or is_small_and_ragged or (is_strict and not is_image)
        )
        is_thin = problem.x[1] <= 16 < depth if is_narrow else is_small or problem.y[1] <= 64
        self._own_filter_gradient = may and (always or is_strict or is_thin or is_small_and_ragged)
        # A quick plan's choices must hold for every size, so it judges by a small map.
        work = math.prod(problem.w) * 256 if is_quick else problem.multiplications
        self._parts = 3 if is_strict and work < LEAST_TO_ROUND else 2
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
        #: cuDNN reads or writes a slice so slowly that a copy is the faster.
        self.writes_slices = self._own_forward

    def taken(self, x: Tensor) -> Tensor:
        """`x`, or a copy of it if it is a slice that the forward pass cannot take."""
        is_own = self._own_forward and x.size // x.shape[1] * x.pitch < 2**31
        return x if is_own else self.b.dense(x)

    def fuses(self, epilogue: tuple[str, ...]) -> bool:
        """Whether `forward` can include `epilogue`, and then beats a separate kernel.

        Without tensor cores cuDNN does not, and for groups it is 20 to 30 times slower.
        """
        p = self.problem
        if self._own_forward:
            return True
        if p.precision.is_strict or p.groups > 1 or "slopes" in epilogue:
            return False
        return self._find(replace(p, epilogue=epilogue)) is not None

    def forward(self, x: Tensor, w: Tensor, y: Tensor, epilogue: Epilogue) -> None:
        if self._own_forward:
            gather = gathers.forward(self.problem, self._width, x.pitch, y.pitch)
            self._convolve("convolve", gather, self._forward_parts, (x, w, y), epilogue)
        else:
            self._call("convolve", self._routine("y", epilogue.names), x, w, Out(y), *epilogue[:2])

    def forward_with_moments(self, x: Tensor, w: Tensor, y: Tensor) -> Tensor | None:
        """Also gives the sums for y's batch statistics, where that spares reading it again."""
        if not self._own_forward or self.problem.groups > 1:
            self.forward(x, w, y, Epilogue())
            return None
        gather = gathers.forward(self.problem, self._width, x.pitch, y.pitch)
        return self._convolve("convolve", gather, self._forward_parts, (x, w, y), Epilogue(), True)

    def input_gradient(self, dx: Tensor, w: Tensor, dy: Tensor) -> None:
        if not self._own_input_gradient:
            self._call("input gradient", self._routine("x"), Out(dx), w, dy)
            return
        for gather in gathers.backward(self.problem, self._width):
            self._convolve("input gradient", gather, self._parts, (dy, w, dx), Epilogue())

    def filter_gradient(self, x: Tensor, dy: Tensor, diff: Out | None = None) -> Tensor | None:
        """Sets of filters that add up to the gradient, or None if it has been added to `diff`."""
        b, p = self.b, self.problem
        if diff and self._is_short_and_wide:
            b.emit(
                "filter gradient", _add_product, b.device.matmul, b.dense(x), dy, diff, plain=True
            )
            return None
        if not self._own_filter_gradient:
            dw = b.new(p.w, b.native)
            self._call("filter gradient", self._routine("w"), b.dense(x), Out(dw), dy)
            return dw
        gather = gathers.forward(p, 4, x.pitch, dy.pitch)
        parts, processors = 1 if p.precision.is_narrow else self._parts, self._processors
        tile, pixels = tiles.for_filter_gradient(gather, parts, processors, b.target.is_quick)
        slices = -(-gather.pixels // pixels)
        diff = diff if slices == 1 and not b.target.is_quick else None
        sets = None if diff else b.new((slices * p.w[0], *p.w[1:]), Format(channels_last=True))
        run = self._kernel("filter_gradient", gather, parts, x, ADDS=bool(diff), **tile._asdict())
        grid = slices * tile.blocks(gather.outputs, gather.depth), p.groups
        b.emit(
            "filter gradient", run.on(grid, (tile.threads,)), x, dy, diff or Out(sets),
            gather.outputs, pixels, gather.windows, gather.filters.struct,
        )  # fmt: skip
        return sets

    @property
    def _is_short_and_wide(self) -> bool:
        """Whether the filter gradient is one matrix product, whose time goes into writing it."""
        p = self.problem
        is_matrix = p.groups == 1 and p.stride == (1, 1) and p.x[2:] == p.y[2:]
        is_wide = math.prod(p.w) >= LEAST_FOR_CUBLAS and math.prod(p.y) // p.y[1] <= p.w[1] // 2
        return is_matrix and is_wide and not p.precision.is_strict

    @property
    def _processors(self) -> int:
        """For each group."""
        return max(self.b.target.processors // self.problem.groups, 1)

    def _convolve(
        self,
        name: str,
        gather: gathers.Gather,
        parts: int,
        arrays: tuple[Tensor, Tensor, Tensor],
        epilogue: Epilogue,
        wants_moments: bool = False,
    ) -> Tensor | None:
        source, w, target = arrays
        b, groups, windows = self.b, self.problem.groups, gather.windows
        choose = tiles.for_any_size if b.target.is_quick else tiles.for_convolving
        shallow = self._shallow_tile(gather)
        tile = shallow or choose(gather, parts, self._processors)
        pairs = -(-gather.outputs // tile.columns) * tile.columns // 16
        count = gather.steps * pairs * 32
        packed = b.new((groups * max(count, 1) * parts * 16,), Format("uint8"))
        run = self._kernel("pack_filters", gather, parts, w, MT=1, NEIGHBOURS=8 if shallow else 4)
        b.emit(
            "pack filters", run.on((-(-count // launch.THREADS), groups)), w, Out(packed), count,
            pairs, gather.outputs, w.size // groups, windows, gather.filters.struct,
            phase="prepare",
        )  # fmt: skip
        down = -(-gather.pixels // tile.rows)
        has_moments = wants_moments and tile.WK == 1
        defines = {"SLOPES": epilogue.slopes is not None, **tile._asdict()}
        defines |= {"MOMENTS": has_moments, "PREPARED": not b.training}
        if shallow:
            across = tile.blocks(1, gather.outputs)
            down = min(down, max(self._processors * tile.RESIDENT // across, 1))
            defines |= {"STEPS": gather.steps, "RESIDUAL": epilogue.residual is not None}
            run = self._kernel("convolve_shallow", gather, parts, source, **defines)
            grid = across, down
        else:
            run = self._kernel("convolve", gather, parts, source, **defines)
            grid = tile.blocks(gather.pixels, gather.outputs), groups
        moments = b.new((down, 2, gather.outputs), Format("float64")) if has_moments else None
        b.emit(
            name, run.on(grid, (tile.threads,)), source, packed, Out(target), *epilogue,
            Out(moments), gather.outputs, windows, gather.target.struct,
        )  # fmt: skip
        return moments

    def _shallow_tile(self, gather: gathers.Gather) -> tiles.Tile | None:
        may = self.problem.groups == 1 and not self.b.target.is_quick
        return tiles.for_shallow(gather) if may else None

    def _kernel(
        self, name: str, gather: gathers.Gather, parts: int, like: Tensor, **tile: int
    ) -> launch.Kernel:
        file = "shallow" if name == "convolve_shallow" else "products"
        return launch.kernel(
            file, name, PARTS=parts, **launch.storage(like, gather.width),
            X_UNIT=math.gcd(gather.source[1], gather.width), Y_UNIT=math.gcd(gather.outputs, 4),
            IS_FP16=like.format.dtype == "float16", GROUPED=self.problem.groups > 1, **tile,
        )  # fmt: skip

    def _find(self, problem: Problem) -> Routine | None:
        """A deterministic routine is found without timing any."""
        is_untimed = problem.deterministic or self.b.target.is_quick
        return self.b.target.library.find(replace(problem, deterministic=is_untimed))

    def _routine(self, result: str, epilogue: tuple[str, ...] = ()) -> Routine:
        routine = self._find(replace(self.problem, result=result, epilogue=epilogue))
        if routine is None:
            raise RefusalError("cuDNN has no routine for this convolution")
        return routine

    def _call(self, name: str, routine: Routine, *arrays: Tensor | Out | None) -> None:
        workspace = self.b.new((max(routine.workspace_bytes, 1),), Format("uint8"))
        self.b.emit(name, routine, *arrays[:3], Out(workspace), *arrays[3:])
