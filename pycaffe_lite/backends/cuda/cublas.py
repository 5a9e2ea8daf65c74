"""Matrix products through cuBLAS itself, because `cupy.matmul` refuses to run under capture."""

from __future__ import annotations

import ctypes
from typing import Any

import cupy
import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib

from pycaffe_lite.backends.cuda.convolutions import BLAS_WORKSPACE, BLAS_WORKSPACE_BYTES
from pycaffe_lite.backends.cuda.launch import narrowed
from pycaffe_lite.backends.cuda.matmul import is_small, small_matmul
from pycaffe_lite.core.arrays import Array
from pycaffe_lite.core.errors import DeviceError
from pycaffe_lite.core.precision import Precision

_STRICT, _TF32 = 68, 77  # cublasComputeType_t
_TYPES = {"float32": 0, "float16": 2, "uint16": 14}  # cudaDataType_t; uint16 holds bfloat16
_DEFAULT_ALGORITHM, _ALLOCATION_FAILED = -1, 3
#: Converting the operands pays once every side of a product is this long.
_LEAST_TO_NARROW = 384
_ZERO, _ONE = ctypes.c_float(0), ctypes.c_float(1)


class Cublas:
    def __init__(self) -> None:
        self._library: Any = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
        self._handle = ctypes.c_void_p()
        self._call("cublasCreate_v2", ctypes.byref(self._handle))
        self._workspace = cupy.empty(BLAS_WORKSPACE_BYTES, np.uint8)
        self._place: tuple[int, int] | None = None

    def matmul(
        self, a: Array, b: Array, out: Array | None, add: bool, precision: Precision
    ) -> Array:
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        (rows, inner), columns = a.shape[-2:], b.shape[-1]
        shape = (*stack, rows, columns)
        if inner != b.shape[-2] or (out is not None and out.shape != shape):
            raise ValueError(f"matmul cannot multiply {a.shape} by {b.shape} into this target")
        if out is None:
            out, add = cupy.empty(shape, np.float32), False
        if not (inner and out.size):
            if not add:
                out.fill(0)
        elif len(stack) > 1:
            for index in np.ndindex(stack[:-1]):
                parts = (cupy.broadcast_to(x, stack + x.shape[-2:])[index] for x in (a, b, out))
                self.matmul(*parts, add, precision)  # type: ignore[call-arg]
        elif _has_plain_rows(out):
            self._multiply(a, b, out, add, precision)
        else:
            product = self.matmul(a, b, None, False, precision)
            out[...] = out + product if add else product
        return out

    def _multiply(self, a: Array, b: Array, out: Array, add: bool, precision: Precision) -> None:
        (a, a_flipped), (b, b_flipped) = _as_operand(a), _as_operand(b)
        (rows, columns), depth = out.shape[-2:], a.shape[-2 if a_flipped else -1]
        is_matrix = out.ndim == 2 and min(rows, columns) > 1
        if precision.is_strict and is_matrix and is_small(rows, columns, depth):
            operands = (item for x in (a, b, out) for item in (x, _pitch(x)))
            run = small_matmul(rows, columns, bool(a_flipped), not b_flipped)
            run(*operands, 1, add, None, None, rows, columns, depth)
            return
        self._follow_stream()
        is_float32 = a.dtype == np.float32
        if (
            precision.is_narrow
            and is_float32
            and min(*a.shape[-2:], *b.shape[-2:]) >= _LEAST_TO_NARROW
        ):
            a, b = narrowed(a, precision.maps), narrowed(b, precision.maps)
        # TF32 is a way to round float32 operands, and cuBLAS lists it for no others.
        compute = _TF32 if not precision.is_strict and a.dtype == np.float32 else _STRICT
        # cuBLAS is column-major, so it is asked for the transpose, b^T a^T.
        self._call(
            "cublasGemmStridedBatchedEx", self._handle, b_flipped, a_flipped, columns, rows, depth,
            ctypes.byref(_ONE), *_describe(b), *_describe(a),
            ctypes.byref(_ONE if add else _ZERO), *_describe(out), len(out) if out.ndim == 3 else 1,
            compute, _DEFAULT_ALGORITHM,
        )  # fmt: skip

    def _follow_stream(self) -> None:
        """A new stream resets the workspace, and without one cuBLAS would allocate in a graph."""
        workspace = self._workspace if (lent := BLAS_WORKSPACE.get()) is None else lent
        stream, address = place = cupy.cuda.get_current_stream().ptr, workspace.data.ptr
        if place != self._place:
            memory = ctypes.c_void_p(address), ctypes.c_size_t(BLAS_WORKSPACE_BYTES)
            self._call("cublasSetStream_v2", self._handle, ctypes.c_void_p(stream))
            self._call("cublasSetWorkspace_v2", self._handle, *memory)
            self._place = place

    def _call(self, name: str, *arguments: Any) -> None:
        status = getattr(self._library, name)(*arguments)
        if status == _ALLOCATION_FAILED:
            raise MemoryError("the GPU has no memory left for cuBLAS")
        if status:
            raise DeviceError(None, f"{name} failed with status {status}")


def _has_plain_rows(x: Array) -> bool:
    (rows, columns), (down, across) = x.shape[-2:], x.strides[-2:]
    return (
        x.dtype.name in _TYPES
        and (across == x.itemsize or columns == 1)
        and (down >= x.itemsize * columns or rows == 1)
        and x.strides[0] >= 0
    )


def _as_operand(x: Array) -> tuple[Array, int]:
    """A matrix whose rows are contiguous, and 1 if that is the transpose of `x`."""
    if _has_plain_rows(x):
        return x, 0
    if _has_plain_rows(flipped := x.swapaxes(-1, -2)):
        return flipped, 1
    return cupy.ascontiguousarray(x, np.float32), 0


def _pitch(x: Array) -> int:
    return int(x.strides[-2] // x.itemsize if x.shape[-2] > 1 else x.shape[-1])


def _describe(x: Array) -> tuple[Any, ...]:
    between = x.strides[0] // x.itemsize if x.ndim == 3 and len(x) > 1 else 0
    return ctypes.c_void_p(x.data.ptr), _TYPES[x.dtype.name], _pitch(x), ctypes.c_longlong(between)
