"""One pass of a convolution on plain arrays, for layers that run their own code.

It changes the layout on the way in and out, and otherwise uses the kernels that a plan does.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pycaffe_lite.backends.cuda.convolutions import Problem
from pycaffe_lite.backends.cuda.ops import conv, filters, layout
from pycaffe_lite.backends.cuda.ops.base import Epilogue, GpuEmitter, Target
from pycaffe_lite.core import settings
from pycaffe_lite.core.arrays import Array, Shape
from pycaffe_lite.plan import arena
from pycaffe_lite.plan.lower import RefusalError
from pycaffe_lite.plan.steps import PLAIN, Buffer, Format, Out, Tensor

#: A smaller convolution is bound by its launches, of which the plain code has fewer.
LEAST_MULTIPLICATIONS = 20_000_000
#: The gradient at x takes a kernel for each cell of a stride.
_MOST_STRIDE_CELLS = 4


class Steps(GpuEmitter):
    """Steps outside any plan, whose ports are named."""

    def __init__(self, target: Target) -> None:
        super().__init__(target.native, training=True)
        self.target = target

    def combine(self, terms: Sequence[Tensor], target: Tensor) -> None:
        layout.combine(self, list(terms), target)

    @functools.cached_property
    def _nbytes(self) -> int:
        return arena.assign_offsets(self.steps)

    def run(self, arrays: Mapping[Any, Array], xp: Any) -> None:
        memory = xp.empty(self._nbytes, "uint8")
        array_of = functools.partial(
            arena.array_of, arena=memory, port_array=lambda name: arrays[name].reshape(-1)
        )
        for step in self.steps["forward"]:
            step.function(*step.bound_arguments(array_of))


def port(name: str | int, shape: Shape, format: Format = PLAIN) -> Tensor:
    return Tensor(Buffer(4 * math.prod(shape), name), shape, format)


@functools.lru_cache(4096)
def convolution(problem: Problem, target: Target) -> Steps | None:
    """The steps, or None if the plain code is to do it.

    Their ports are "x", "w" and "y". The result is overwritten, or if it is "w" added to.
    """
    result = problem.result
    if problem.multiplications < LEAST_MULTIPLICATIONS or settings.disabled("tuned"):
        return None
    if result == "x" and math.prod(problem.stride) > _MOST_STRIDE_CELLS:
        return None
    b = Steps(target)
    try:
        # Timing cuDNN's routines would take longer than the passes that come this way.
        products = conv.products_for(b, replace(problem, deterministic=True), [result], False)
    except RefusalError:
        return None
    shapes = {"x": problem.x, "w": problem.w, "y": problem.y}
    ports = {name: port(name, shape) for name, shape in shapes.items()}
    x, w, y = (
        b.new(array.shape, b.native) if name == result else b.converted(array, b.native)
        for name, array in ports.items()
    )
    if result == "w":
        dw = products.filter_gradient(x, y)
        assert dw
        layout_of_w = filters.Layout.of(problem.w, problem, problem.groups)
        filters.add_gradient(b, layout_of_w, dw, Out(ports["w"]))
    elif result == "x":
        products.input_gradient(x, w, y)
        b.combine([x], ports["x"])
    else:
        products.forward(x, w, y, Epilogue())
        b.combine([y], ports["y"])
    return b
