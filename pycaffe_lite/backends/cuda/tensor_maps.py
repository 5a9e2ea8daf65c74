"""Describes a map and its windows to Hopper's copy engine (TMA), which loads them by itself."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pycaffe_lite.backends.cuda import driver, launch
from pycaffe_lite.core.arrays import Shape
from pycaffe_lite.core.errors import DeviceError

#: By the type of the operands: CUtensorMapDataType, and the bytes of one. It rounds to tf32.
_TYPES = {"float16": (6, 2), "float32": (7, 4), "bfloat16": (9, 2), "tensorfloat32": (11, 4)}
_SWIZZLES = {32: 1, 64: 2, 128: 3}
_FETCH_128_BYTES = 2


class Windows(NamedTuple):
    """Pairs are (down, across)."""

    shape: Shape
    pitch: int
    operands: str
    #: The first window's corner, and how far the last one's lies beyond the map's last cell.
    first: Shape
    last: Shape
    stride: Shape
    #: One load takes this many bytes of each of this many windows.
    row: int
    pixels: int


def encode(windows: Windows, address: int) -> NDArray[Any]:
    """A `TensorMap` of kernels/hopper.cuh. The driver lists axes from the fastest."""
    (images, channels, height, width), (kind, item) = windows.shape, _TYPES[windows.operands]
    pixel = windows.pitch * item
    space = np.zeros(48, np.uint32)
    words = space[-space.ctypes.data % 64 // 4 :][:32]
    status = driver.load().cuTensorMapEncodeIm2col(
        ctypes.c_void_p(words.ctypes.data), kind, 4, ctypes.c_void_p(address),
        (ctypes.c_uint64 * 4)(channels, width, height, images),
        (ctypes.c_uint64 * 3)(pixel, pixel * width, pixel * width * height),
        (ctypes.c_int * 2)(*windows.first[::-1]), (ctypes.c_int * 2)(*windows.last[::-1]),
        windows.row // item, windows.pixels, (ctypes.c_uint * 4)(1, *windows.stride[::-1], 1),
        0, _SWIZZLES[windows.row], _FETCH_128_BYTES, 0,
    )  # fmt: skip
    if status:
        raise DeviceError(None, f"the driver refused {windows} (CUDA error {status})")
    return launch.struct(words.tolist())


@dataclass(frozen=True)
class MappedLaunch(launch.Launch):
    """Its first argument is a map, and reaches the kernel as a `TensorMap`."""

    windows: Windows

    def __call__(self, *arguments: Any) -> None:
        super().__call__(encode(self.windows, arguments[0].data.ptr), *arguments[1:])
