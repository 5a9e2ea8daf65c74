"""What every GPU lowering is built on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from pycaffe_lite.backends.cuda import launch
from pycaffe_lite.backends.cuda.convolutions import Library
from pycaffe_lite.core import settings
from pycaffe_lite.core.arrays import Device
from pycaffe_lite.core.precision import Arithmetic
from pycaffe_lite.graph.dag import Value
from pycaffe_lite.plan.emitter import Emitter
from pycaffe_lite.plan.ir import ParamRef, Plan
from pycaffe_lite.plan.lower import Builder
from pycaffe_lite.plan.steps import Format, Out, Tensor


@dataclass(frozen=True)
class Target:
    """The card that steps are made for, and how it is to compute."""

    arithmetic: Arithmetic
    library: Library
    processors: int

    @property
    def native(self) -> Format:
        return Format(self.arithmetic.precision.maps, channels_last=True)

    @property
    def has_own_products(self) -> bool:
        """Whether our own tensor-core kernels may run. They need Ampere."""
        return self.library.has_bf16 and not settings.disabled("split")


class GpuEmitter(Emitter):
    target: Target

    def over_rows(
        self, kernel: launch.Kernel, rows: int, packs: int, resident: int = 4
    ) -> launch.Launch:
        """`resident` is how many of the kernel's blocks fit one processor at a time."""
        return launch.over_rows(kernel, rows, packs, resident * self.target.processors)


class GpuBuilder(Builder, GpuEmitter):
    def __init__(self, plan: Plan, device: Device, target: Target) -> None:
        super().__init__(plan, device, target.native, target.arithmetic.precision)
        self.target = target
        #: Emits the steps that compute a value again from what backward keeps anyway.
        self.remakers: dict[Value, Callable[[], Tensor]] = {}

    def build(self) -> None:
        try:
            super().build()
        finally:
            self.remakers.clear()  # they refer back to this, which would keep the net alive

    def param_to_prepare(self, param: ParamRef) -> Tensor:
        """For a param that only `prepare` reads, and that inference need not keep on the card."""
        if self.training:
            return self.port(param.storage)
        copy = self.new((param.storage.count,))
        self.emit(
            "fetch weights", param.storage.data.copy_to, self.device, Out(copy), phase="prepare",
            capturable=False,
        )  # fmt: skip
        return copy
