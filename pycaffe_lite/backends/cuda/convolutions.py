"""Describes one convolution pass, without reference to cuDNN."""

from __future__ import annotations

import math
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

from pycaffe_lite.core.arrays import Array, Shape
from pycaffe_lite.core.precision import Precision

#: While it is set, cuBLAS works there and not in its own memory, and so may run on any stream.
BLAS_WORKSPACE: ContextVar[Array | None] = ContextVar("BLAS_WORKSPACE", default=None)
BLAS_WORKSPACE_BYTES = 4 << 20


@dataclass(frozen=True)
class Problem:
    """Shapes are in Caffe's order, and all arrays are stored channels last."""

    #: The array to compute: "y", or the gradient at "x" or at "w".
    result: str
    x: Shape
    w: Shape
    y: Shape
    stride: Shape
    pad: Shape
    dilation: Shape
    precision: Precision
    deterministic: bool
    #: What follows the sums: `Epilogue.names`, and "moments", "diff" or "gate" as in `Operands`.
    #: cuDNN knows "residual", "bias" and "relu".
    epilogue: tuple[str, ...] = ()

    @property
    def groups(self) -> int:
        return self.x[1] // self.w[1]

    @property
    def name(self) -> str:
        return {"y": "convolve", "x": "input gradient", "w": "filter gradient"}[self.result]

    @property
    def weights(self) -> int:
        return math.prod(self.w)

    @property
    def multiplications(self) -> int:
        return math.prod(self.y) * math.prod(self.w[1:])


class Routine(Protocol):
    """A way to compute a Problem."""

    workspace_bytes: int

    def __call__(
        self,
        x: Array,
        w: Array,
        y: Array,
        workspace: Array,
        bias: Array | None = None,
        residual: Array | None = None,
    ) -> None: ...


class Library(Protocol):
    def find(self, problem: Problem, rank: int) -> Routine | None:
        """The routine that its heuristics rank there, from 0, or None if there are fewer."""
