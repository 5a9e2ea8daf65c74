"""What the engine asks of a device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from pycaffe_lite.arrays import Array, Device
from pycaffe_lite.data.batch import RawImages
from pycaffe_lite.errors import DataError, Where
from pycaffe_lite.plan.ir import Plan, Port
from pycaffe_lite.updates import Operands, Rule, Settings


class Arithmetic(NamedTuple):
    """How a GPU may compute. The CPU is always fp32 and deterministic."""

    precision: str = "fp32"
    deterministic: bool = False


class Program(Protocol):
    """A plan made ready to run on fixed arrays."""

    #: The device memory that it keeps for itself.
    nbytes: int

    def run(self, phase: str) -> None:
        """Starts one of `plan.steps.PHASES`, or `plan.sending.SENDING`."""


class Backend(Device, Protocol):
    name: str

    def active(self) -> AbstractContextManager[object]:
        """Surrounds all work on the device's arrays. No user code may run inside."""

    def synchronize(self) -> None:
        """Waits for the device, and raises any error that it has met."""

    def mark(self) -> Any:
        """The moment at which the device will have done the work that is queued so far."""

    def seconds_between(self, first: Any, second: Any) -> float: ...

    def transform(self, images: RawImages, out: Array) -> None: ...

    def compile(
        self, plan: Plan, arithmetic: Arithmetic, array_of: Callable[[Port], Array]
    ) -> Program: ...

    def clearer(self, arrays: Sequence[Array]) -> Callable[[], None]:
        """A function that zeroes these arrays."""

    def updater(self, rule: Rule, params: Sequence[Operands]) -> Callable[[Settings], None]:
        """A function that takes one solver step on these arrays.

        The step changes nothing if the device has met an error that is yet to be raised.
        """


def index_error(where: Where, what: str, value: float, size: int) -> DataError:
    advice = "; check num_output and ignore_label, and that labels start at 0"
    return DataError(
        where,
        f"{what} {value:g} is outside 0..{size - 1}"
        + (f", as there are {size} classes{advice}" if what == "label" else ""),
    )
