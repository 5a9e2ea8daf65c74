"""What every GPU lowering is built on."""

from __future__ import annotations

from dataclasses import replace

from pycaffe_lite.arrays import Device
from pycaffe_lite.backends.base import Arithmetic
from pycaffe_lite.backends.cuda import launch
from pycaffe_lite.backends.cuda.convolutions import Library
from pycaffe_lite.plan.fuse import absorb_pooling
from pycaffe_lite.plan.ir import Plan
from pycaffe_lite.plan.lower import Builder
from pycaffe_lite.plan.steps import Format, Tensor

#: `Terms` in kernels/common.cuh reads this many tensors at once.
MOST_TERMS = 4


class GpuBuilder(Builder):
    def __init__(
        self, plan: Plan, device: Device, arithmetic: Arithmetic, library: Library, processors: int
    ) -> None:
        native = Format("bfloat16" if arithmetic.precision == "bf16" else "float32", True)
        super().__init__(replace(plan, ops=absorb_pooling(plan)), device, native)
        self.arithmetic, self.library = arithmetic, library
        #: The split forms of float32 tensors, which sibling convolutions share.
        self.splits: dict[tuple[Tensor, int, int], Tensor] = {}
        self._processors = processors

    def over_rows(
        self, kernel: launch.Kernel, rows: int, packs: int, resident: int = 4
    ) -> launch.Launch:
        """`resident` is how many of the kernel's blocks fit one processor at a time."""
        return launch.over_rows(kernel, rows, packs, resident * self._processors)
