"""Compiles a kernel for the instructions of one kind of card, which CuPy cannot be asked to do."""

from __future__ import annotations

import contextlib
import hashlib
from pathlib import Path
from typing import Any

import cupy
from cupy_backends.cuda.libs import nvrtc

from pycaffe_lite.core import settings
from pycaffe_lite.formats.files import atomic_write

_MOST_DYNAMIC_SHARED_BYTES = 8  # a CUfunction_attribute


class CubinKernel:
    """Stands in for `cupy.RawKernel`, and likewise keeps the compiled code on disk."""

    def __init__(self, source: str, name: str, options: tuple[str, ...], shared_bytes: int) -> None:
        self._source, self._name, self._options = source, name, options
        self._shared_bytes = shared_bytes
        self._functions: dict[int, Any] = {}

    def compile(self) -> None:
        module = cupy.cuda.Module()
        module.load(self._cubin())
        function = module.get_function(self._name)
        limit = _MOST_DYNAMIC_SHARED_BYTES, self._shared_bytes
        cupy.cuda.driver.funcSetAttribute(function.ptr, *limit)
        self._functions[cupy.cuda.Device().id] = function

    @property
    def kernel(self) -> Any:
        if cupy.cuda.Device().id not in self._functions:
            self.compile()
        return self._functions[cupy.cuda.Device().id]

    def __call__(self, grid: Any, block: Any, arguments: Any) -> None:
        self.kernel(grid, block, arguments, self._shared_bytes)

    def _cubin(self) -> bytes:
        """A file starts with the hash of the rest, so that a damaged one is made again."""
        key = repr((self._source, self._options, nvrtc.getVersion()))
        file = settings.cache_folder() / "kernels" / hashlib.sha256(key.encode()).hexdigest()[:32]
        with contextlib.suppress(OSError):
            stored = file.read_bytes()
            if stored[:32] == hashlib.sha256(stored[32:]).digest():
                return stored[32:]
        program = nvrtc.createProgram(self._source, self._name, [], [])
        try:
            nvrtc.compileProgram(program, list(self._options))
            cubin: bytes = nvrtc.getCUBIN(program)
        except nvrtc.NVRTCError as error:
            raise RuntimeError(nvrtc.getProgramLog(program)) from error
        finally:
            nvrtc.destroyProgram(program)
        with contextlib.suppress(OSError):  # a read-only home costs only the compiling
            file.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(file) as temporary:
                Path(temporary).write_bytes(hashlib.sha256(cubin).digest() + cubin)
        return cubin
