"""What every GPU lowering is built on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from pycaffe_lite import debugging
from pycaffe_lite.arrays import Device
from pycaffe_lite.backends.base import Arithmetic
from pycaffe_lite.backends.cuda import launch
from pycaffe_lite.backends.cuda.convolutions import Library
from pycaffe_lite.graph.dag import Value
from pycaffe_lite.plan.fuse import absorb_pooling
from pycaffe_lite.plan.ir import ParamRef, Plan
from pycaffe_lite.plan.lower import Builder
from pycaffe_lite.plan.steps import Format, Out, Step, Tensor

#: `Terms` in kernels/common.cuh reads this many tensors at once.
MOST_TERMS = 4


class GpuBuilder(Builder):
    def __init__(
        self, plan: Plan, device: Device, arithmetic: Arithmetic, library: Library, processors: int
    ) -> None:
        native = Format("bfloat16" if arithmetic.precision == "bf16" else "float32", True)
        super().__init__(replace(plan, ops=absorb_pooling(plan)), device, native)
        self.arithmetic, self.library = arithmetic, library
        self.processors = processors
        #: Emits the steps that compute a value again from what backward keeps anyway.
        self.remakers: dict[Value, Callable[[], Tensor]] = {}
        #: Whether our own tensor-core kernels may run. They need Ampere.
        self.has_own_products = library.has_bf16 and not debugging.disabled("split")

    def build(self) -> dict[str, list[Step]]:
        try:
            return super().build()
        finally:
            self.remakers.clear()  # they refer back to this, which would keep the net alive

    def param_to_prepare(self, param: ParamRef) -> Tensor:
        """For a param that only `prepare` reads, and that inference need not keep on the card."""
        if self.plan.training:
            return self.port(param.blob)
        copy = self.new((param.blob._count,))
        self.emit(
            "fetch weights", param.blob._data.copy_to, self.device, Out(copy), phase="prepare",
            capturable=False,
        )  # fmt: skip
        return copy

    def over_rows(
        self, kernel: launch.Kernel, rows: int, packs: int, resident: int = 4
    ) -> launch.Launch:
        """`resident` is how many of the kernel's blocks fit one processor at a time."""
        return launch.over_rows(kernel, rows, packs, resident * self.processors)
