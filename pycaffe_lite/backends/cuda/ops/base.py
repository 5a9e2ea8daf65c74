"""What every GPU lowering is built on."""

from __future__ import annotations

from pycaffe_lite.arrays import Device
from pycaffe_lite.backends.cuda import launch
from pycaffe_lite.backends.cuda.convolutions import Library
from pycaffe_lite.plan.ir import Plan
from pycaffe_lite.plan.lower import Builder
from pycaffe_lite.plan.steps import Format

#: `Terms` in kernels/common.cuh reads this many tensors at once.
MOST_TERMS = 4


class GpuBuilder(Builder):
    def __init__(
        self, plan: Plan, device: Device, precision: str, library: Library, processors: int
    ) -> None:
        native = Format("bfloat16" if precision == "bf16" else "float32", channels_last=True)
        super().__init__(plan, device, native)
        self.precision, self.library = precision, library
        self._processors = processors

    def over_rows(
        self, kernel: launch.Kernel, rows: int, packs: int, resident: int = 4
    ) -> launch.Launch:
        """`resident` is how many of the kernel's blocks fit one processor at a time."""
        return launch.over_rows(kernel, rows, packs, resident * self._processors)
