"""What we use of CuPy, on NumPy."""

import contextlib
import ctypes
from types import SimpleNamespace

import numpy as np

from tests.support.emulator.kernels import HostKernel


class Pointer:
    def __init__(self, ptr):
        self.ptr = ptr

    def __add__(self, offset):
        return Pointer(self.ptr + offset)

    def copy_to_host(self, address, size, stream=None):
        ctypes.memmove(address, self.ptr, size)

    def copy_from_host(self, address, size, stream=None):
        ctypes.memmove(self.ptr, address, size)

    def copy_from_device_async(self, source, size):
        self.copy_from_host(source.ptr, size)

    copy_to_host_async, copy_from_host_async = copy_to_host, copy_from_host


class CardArray(np.ndarray):
    @property
    def data(self):
        return Pointer(self.ctypes.data)

    def get(self):
        return np.array(self)

    def __array_function__(self, *call):
        return _on_card(super().__array_function__(*call))


def _on_card(result):
    return result.view(CardArray) if type(result) is np.ndarray else result


class Stream(contextlib.nullcontext):
    """Or an event. All work is done by the time that it has been queued."""

    ptr, id, done = 0, 0, True

    def __init__(self, *arguments, **options):
        super().__init__(self)

    def record(self, *arguments):
        return self

    synchronize = wait_event = use = record


Stream.null = Stream()


class Pinned(bytearray):
    @property
    def ptr(self):
        return np.frombuffer(self, np.uint8).ctypes.data


class Cupy:
    ndarray, RawKernel = CardArray, HostKernel
    cuda = SimpleNamespace(
        Stream=Stream, Event=Stream, Device=Stream, using_allocator=Stream,
        get_current_stream=Stream, alloc_pinned_memory=Pinned, set_allocator=Stream,
        MemoryPool=lambda: SimpleNamespace(malloc=None),
        runtime=SimpleNamespace(
            getDevice=int, hostRegister=Stream, hostUnregister=Stream,
            getDeviceProperties=lambda _: {"name": b"emulator", "multiProcessorCount": 132},
        ),
    )  # fmt: skip

    @staticmethod
    def get_default_memory_pool():
        return SimpleNamespace(free_all_blocks=Stream)

    @staticmethod
    def empty(shape, dtype=float):
        """Full of NaNs, so that reading it too early shows."""
        array = np.empty(shape, dtype)
        array.reshape(-1).view(np.uint8).fill(255)
        return _on_card(array)

    @staticmethod
    def asarray(values, dtype=None, order=None):
        return _on_card(np.array(values, dtype, order=order))

    def __getattr__(self, name):
        found = getattr(np, name)
        if not callable(found) or isinstance(found, np.ufunc | type):
            return found
        return lambda *arguments, **options: _on_card(found(*arguments, **options))
