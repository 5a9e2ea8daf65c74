"""The CPU as a device. Its arrays are the blobs' own host arrays."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycaffe_lite import randomness
from pycaffe_lite.arrays import Array, HostArray, Shape
from pycaffe_lite.backends.base import Arithmetic, Program, index_error
from pycaffe_lite.backends.cpu import threads
from pycaffe_lite.backends.cpu.primitives import product
from pycaffe_lite.data.batch import RawImages
from pycaffe_lite.errors import Where
from pycaffe_lite.plan.ir import Plan, Port
from pycaffe_lite.updates import Operands, Rule, Settings, update_part

#: The update's five arrays fit a core's cache at this many elements each.
_UPDATE_BLOCK = 1 << 16
#: `add.at` takes rows number by number, so from this length on a Python loop is quicker.
_LONG_ROW = 100


class CpuBackend:
    name = "CPU"
    xp: Any = np
    is_host = True
    dlpack_id = (1, 0)

    def active(self) -> AbstractContextManager[object]:
        return np.errstate(all="ignore")

    def synchronize(self) -> None:
        pass

    def mark(self) -> float:
        return time.perf_counter()

    def seconds_between(self, first: float, second: float) -> float:
        return second - first

    def empty(self, count: int) -> Array:
        return np.empty(count, np.float32)

    def zero(self, array: Array) -> None:
        array.fill(0)

    def clone(self, array: Array) -> Array:
        return array.copy()

    def constant(self, values: NDArray[Any]) -> Array:
        return values

    def export(self, array: Array, options: dict[str, Any]) -> Any:
        return array.__dlpack__(**options)

    def upload(self, source: HostArray, target: Array) -> None:
        target[...] = source

    def upload_soon(self, source: HostArray, target: Array) -> Callable[[], object] | None:
        self.upload(source, target)
        return None

    def download(self, source: Array, target: HostArray) -> None:
        target[...] = source

    def matmul(self, a: Array, b: Array, out: Array | None = None, add: bool = False) -> Array:
        multiply: Callable[..., Array] = product if a.ndim == b.ndim == 2 else np.matmul
        if not add:
            return multiply(a, b, out)
        out += multiply(a, b)
        return out

    def scatter_add(self, target: Array, indices: Array, values: Array) -> None:
        if math.prod(target.shape[1:]) < _LONG_ROW:
            np.add.at(target, indices, values)
            return
        for index, row in zip(indices.tolist(), values):
            target[index] += row

    def uniform(self, stream: Array, shape: Shape) -> Array:
        return randomness.draw_uniform(stream, shape)

    def indices(
        self, values: Array, size: int, ignore: int | None, where: Where, what: str
    ) -> Array:
        whole = np.trunc(values)
        ignored = np.zeros(whole.shape, bool) if ignore is None else whole == ignore
        bad = ~(ignored | ((whole >= 0) & (whole < size)))
        if bad.any():
            raise index_error(where, what, float(values[bad][0]), size)
        return np.where(ignored, -1, whole).astype(np.int32)

    def download_soon(self, arrays: Sequence[Array]) -> Callable[[], list[HostArray]]:
        return [array.copy() for array in arrays].copy

    def transform(self, images: RawImages, out: Array) -> None:
        pieces = threads.batches(out) if out.size else []
        threads.each(lambda items: images.transform(out, items), pieces)

    def compile(
        self, plan: Plan, arithmetic: Arithmetic, array_of: Callable[[Port], Array]
    ) -> Program:
        from pycaffe_lite.backends.cpu.program import CpuProgram

        return CpuProgram(plan, array_of)

    def clearer(self, arrays: Sequence[Array]) -> Callable[[], None]:
        def clear() -> None:
            threads.each(self.zero, arrays)

        return clear

    def updater(self, rule: Rule, params: Sequence[Operands]) -> Callable[[Settings], None]:
        blocks = [
            (param, slice(start, start + _UPDATE_BLOCK))
            for param in params
            for start in range(0, param.weights.size, _UPDATE_BLOCK)
        ]

        def update(settings: Settings) -> None:
            scale = 1 / settings.iter_size
            if settings.clip >= 0:
                norm = math.sqrt(sum(float(p.diff[part] @ p.diff[part]) for p, part in blocks))
                if norm > settings.clip:
                    scale *= settings.clip / norm
            threads.each(lambda block: update_part(rule, *block, scale, settings), blocks)

        return update
