"""One card as a device."""

from __future__ import annotations

import contextlib
import copy
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from pycaffe_lite import debugging
from pycaffe_lite.arrays import Array, HostArray, Shape
from pycaffe_lite.backends.base import Arithmetic, Program
from pycaffe_lite.backends.cuda import feeding
from pycaffe_lite.backends.cuda.capability import AMPERE, capability
from pycaffe_lite.backends.cuda.cublas import Cublas
from pycaffe_lite.backends.cuda.cudnn import Cudnn
from pycaffe_lite.backends.cuda.faults import Faults
from pycaffe_lite.backends.cuda.launch import kernel
from pycaffe_lite.backends.cuda.ops.builder import CudaBuilder
from pycaffe_lite.backends.cuda.program import CudaProgram
from pycaffe_lite.backends.cuda.staging import Staging
from pycaffe_lite.backends.cuda.updater import Clearer, Updater
from pycaffe_lite.data.batch import RawImages
from pycaffe_lite.errors import DeviceError
from pycaffe_lite.plan.ir import Plan, Port
from pycaffe_lite.updates import Operands, Rule, Settings


class _Activation:
    """Takes the card's lock, and makes it and its default stream current. It may nest."""

    def __init__(self, device_id: int) -> None:
        self._id = device_id
        self._lock = threading.RLock()
        self._depth = 0
        #: The caller's own device and stream, if those are others.
        self._displaced: contextlib.ExitStack | None = None

    def __enter__(self) -> None:
        self._lock.acquire()
        self._depth += 1
        if self._depth > 1:
            return
        try:
            if cupy.cuda.runtime.getDevice() != self._id or cupy.cuda.get_current_stream().ptr:
                self._displaced = contextlib.ExitStack()
                self._displaced.enter_context(cupy.cuda.Device(self._id))
                self._displaced.enter_context(cupy.cuda.Stream.null)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1
        displaced = None if self._depth else self._displaced
        try:
            if displaced:
                self._displaced = None
                displaced.close()
        finally:
            self._lock.release()


class CudaBackend:
    """All work goes to the card's default stream, from one thread at a time."""

    xp: Any = cupy
    is_host = False

    def __init__(self, device_id: int, stay: bool) -> None:
        """Unless it is to `stay`, each call ends by returning to card 0, which takes memory."""
        if stay:
            cupy.cuda.Device(device_id).use()
        self.dlpack_id = (2, device_id)
        self._activation = _Activation(device_id)
        self._arithmetic = Arithmetic()
        self._constants: dict[int, Array] = {}
        if debugging.disabled("memory"):
            cupy.cuda.set_allocator(None)
        properties = cupy.cuda.runtime.getDeviceProperties(device_id)
        self.name: str = properties["name"].decode()
        self._processors: int = properties["multiProcessorCount"]
        self._has_bf16: bool = capability(device_id) >= AMPERE
        with self.active():
            self._cublas = Cublas()
            self._cudnn = Cudnn(self.name, self._has_bf16)
            self._staging, self._faults = Staging(), Faults()
        self.indices = self._faults.indices

    def active(self) -> _Activation:
        return self._activation

    def synchronize(self) -> None:
        with self.active():
            cupy.cuda.Stream.null.synchronize()
        self._raise_faults()

    def mark(self) -> Any:
        with self.active():
            return cupy.cuda.Stream.null.record()

    def seconds_between(self, first: Any, second: Any) -> float:
        second.synchronize()
        return cupy.cuda.get_elapsed_time(first, second) / 1000

    def _raise_faults(self) -> None:
        if self._faults.any:
            with self.active():
                raise self._faults.take()

    def empty(self, count: int) -> Array:
        with self.active():
            return cupy.empty(count, np.float32)

    def zero(self, array: Array) -> None:
        with self.active():
            array.fill(0)

    def clone(self, array: Array) -> Array:
        with self.active():
            return array.copy()

    def constant(self, values: NDArray[Any]) -> Array:
        if id(values) not in self._constants:
            self._constants[id(values)] = cupy.asarray(values, order="C")
            weakref.finalize(values, self._constants.pop, id(values))
        return self._constants[id(values)]

    def export(self, array: Array, options: dict[str, Any]) -> Any:
        with self.active():
            return array.__dlpack__(**options)

    def upload(self, source: HostArray, target: Array) -> None:
        with self.active():
            self._staging.upload(source, target)

    def upload_soon(self, source: HostArray, target: Array) -> Callable[[], object] | None:
        with self.active():
            return self._staging.upload_soon(source, target)

    def download(self, source: Array, target: HostArray) -> None:
        with self.active():
            source.data.copy_to_host(target.ctypes.data, target.nbytes)

    def download_soon(self, arrays: Sequence[Array]) -> Callable[[], list[HostArray]]:
        copies, done = self._staging.download(arrays)

        def wait() -> list[HostArray]:
            done.synchronize()
            self._raise_faults()
            return copies

        return wait

    def matmul(self, a: Array, b: Array, out: Array | None = None, add: bool = False) -> Array:
        return self._cublas.matmul(a, b, out, add, self._arithmetic.precision)

    def scatter_add(self, target: Array, indices: Array, values: Array) -> None:
        if not (self._arithmetic.deterministic and values.size):
            cupy.add.at(target, indices, values)
            return
        # Atomic additions come in any order, which matters to floats but not to integers.
        unit = cupy.maximum(abs(values).max().astype(np.float64), 1e-30) * 2.0**-36
        sums = cupy.zeros(target.shape, np.uint64)
        cupy.add.at(sums, indices, cupy.rint(values / unit).astype(np.int64).view(np.uint64))
        target += (sums.view(np.int64) * unit).astype(np.float32)

    def uniform(self, stream: Array, shape: Shape) -> Array:
        out = cupy.empty(shape, np.float32)
        kernel("feed", "draw_uniform").over(out.size)(stream, out, out.size)
        kernel("feed", "advance").on((1,), (1,))(stream)
        return out

    def transform(self, images: RawImages, out: Array) -> None:
        with self._staging.fetching() as fetch:
            feeding.transform(images, out, self, fetch)

    def compile(
        self, plan: Plan, arithmetic: Arithmetic, array_of: Callable[[Port], Array]
    ) -> Program:
        if arithmetic.precision == "bf16" and not self._has_bf16:
            raise DeviceError(None, f"the {self.name} has no bfloat16; use the precision fp32")
        if not self._has_bf16:  # nor tf32, in whose place cuDNN might take float16
            arithmetic = arithmetic._replace(precision="fp32")
        device = copy.copy(self)  # for plain layers: float32 arrays, but tensor cores if allowed
        device._arithmetic = arithmetic
        builder = CudaBuilder(plan, device, arithmetic, self._cudnn, self._processors)
        return CudaProgram(builder.build(), array_of)

    def clearer(self, arrays: Sequence[Array]) -> Callable[[], None]:
        return Clearer(arrays)

    def updater(self, rule: Rule, params: Sequence[Operands]) -> Callable[[Settings], None]:
        return Updater(rule, params, self._faults.flag)
