"""Loads NVIDIA's libraries from their wheels, whatever else the machine has or lacks."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import os
import sys
from collections.abc import Iterator, MutableMapping
from pathlib import Path
from types import ModuleType
from typing import Any

from cuda.pathfinder import load_nvidia_dynamic_lib

#: The parts that a library opens later, by their bare names. The system would look for those on
#: LD_LIBRARY_PATH first, unless they are open already. A part follows those that it needs.
_PARTS = {
    "nvrtc": ["libnvrtc-builtins.so.*"],
    "cudnn": [
        f"libcudnn_{part}.so.9" for part in ("graph", "ops", "cnn", "engines_*", "heuristic")
    ],
}


@functools.cache
def load(name: str) -> str:
    """Returns the library's path. A wheel's comes before the system's."""
    path: str = load_nvidia_dynamic_lib(name).abs_path
    if os.environ.get("LD_LIBRARY_PATH"):
        for pattern in _PARTS.get(name, []):
            for part in Path(path).parent.glob(pattern):
                ctypes.CDLL(str(part))
    return path


@functools.cache
def cudnn_frontend() -> Any:
    """Left alone, it takes any cuDNN on LD_LIBRARY_PATH, and needs a toolkit's libcudart."""
    for name in ("nvrtc", "cublas", "cudnn"):
        load(name)
    os.environ.setdefault("CUDNN_FRONTEND_CUDART_LIB_NAME", load("cudart"))
    if "cudnn" in sys.modules:
        return sys.modules["cudnn"]
    # Its `wrapper` imports PyTorch if that is installed, which takes seconds. We do not use it,
    # so a stand-in puts that off until somebody else does.
    wrapper = "cudnn.wrapper"
    stand_in: Any = ModuleType(wrapper)
    stand_in.Graph = lambda *args, **kwargs: importlib.import_module(wrapper).Graph(*args, **kwargs)
    with _replaced(sys.modules, wrapper, stand_in), _replaced(os.environ, "LD_LIBRARY_PATH", ""):
        return importlib.import_module("cudnn")


@contextlib.contextmanager
def _replaced(mapping: MutableMapping[str, Any], key: str, value: object) -> Iterator[None]:
    before = mapping.get(key)
    mapping[key] = value
    try:
        yield
    finally:
        if before is None:
            del mapping[key]
        else:
            mapping[key] = before
