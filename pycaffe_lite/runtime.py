"""The choice of device and precision.

Every pass looks it up afresh, so it may be made before or after a net is built. A thread follows
the latest choice of any thread until it makes its own.
"""

from __future__ import annotations

import functools
import operator
import os

from pycaffe_lite.backends.auto import AutoBackend
from pycaffe_lite.backends.base import Arithmetic, Backend
from pycaffe_lite.backends.cpu import CpuBackend
from pycaffe_lite.blob import Blob
from pycaffe_lite.choices import Choices
from pycaffe_lite.errors import DefinitionError, DeviceError, warn
from pycaffe_lite.ranks import solver_count

PRECISIONS = ("fp32", "tf32", "bf16")
ENGINES = ("numpy", "onnxruntime", "auto")

_CPU, _AUTO = CpuBackend(), AutoBackend()
_choices = Choices(gpu=False, device=0, precision=None, deterministic=False, engine=_AUTO)
_choose, _chosen = _choices.choose, _choices.chosen


def set_mode_cpu() -> None:
    _choose("gpu", False)


def set_mode_gpu() -> None:
    """Runs nets on the GPU. Without one it warns, once, and they run on the CPU."""
    _gpu(_chosen("device"))
    _choose("gpu", True)


def set_device(device_id: int) -> None:
    """Chooses the card that GPU mode uses."""
    device_id = operator.index(device_id)
    _check_device(device_id)
    _choose("device", device_id)


def set_precision(name: str) -> None:
    """Chooses `fp32` (the default), `tf32` or `bf16` for the GPU. The CPU is always fp32."""
    _choose("precision", _checked_precision(name, "precision"))


def set_engine(name: str) -> None:
    """Chooses what runs TEST-phase forward passes on the CPU: `numpy`, `onnxruntime` or `auto`.

    `auto`, the default, moves a pass that repeats to ONNX Runtime, if that is installed.
    """
    if name not in ENGINES:
        raise DefinitionError(None, f"the engine is {name!r}; use one of {', '.join(ENGINES)}")
    _choose("engine", {"numpy": _CPU, "auto": _AUTO}.get(name) or _onnxruntime())


def set_deterministic(deterministic: bool = True) -> None:
    """Makes a GPU give the same bits on every run, at some cost in speed. The CPU always does."""
    _choose("deterministic", bool(deterministic))


def current_arithmetic() -> Arithmetic:
    return Arithmetic(current_precision(), _chosen("deterministic"))


def current_precision() -> str:
    return _chosen("precision") or _precision_from_environment()


def current_backend() -> Backend:
    backend = _gpu(_chosen("device")) if _chosen("gpu") else _CPU
    return _chosen("engine") if backend is _CPU else backend


Blob._current_device = current_backend


def device_count() -> int:
    from pycaffe_lite.backends.cuda import driver

    return driver.device_count()


def describe_device(device_id: int) -> dict[str, str]:
    """A card's properties, under the names that `caffe device_query` prints."""
    from pycaffe_lite.backends.cuda import driver

    if not device_count():
        raise DeviceError(None, "no NVIDIA GPU was found")
    _check_device(device_id)
    return driver.describe(device_id)


def _check_device(device_id: int) -> None:
    count = device_count()
    if device_id < 0 or 0 < count <= device_id:
        raise DeviceError(None, f"there is no GPU {device_id}; use 0..{max(count - 1, 0)}")


@functools.cache
def _precision_from_environment() -> str:
    name = "PYCAFFE_LITE_PRECISION"
    return _checked_precision(os.environ.get(name) or "fp32", name)


def _checked_precision(name: str, what: str) -> str:
    if name not in PRECISIONS:
        raise DefinitionError(None, f"{what} is {name!r}; use one of {', '.join(PRECISIONS)}")
    return name


@functools.cache
def _gpu(device_id: int) -> Backend:
    from pycaffe_lite.backends.cuda import driver

    return driver.open_backend(device_id, stay=solver_count() > 1) if device_count() else _no_gpu()


@functools.cache
def _onnxruntime() -> Backend:
    from pycaffe_lite.backends.onnxruntime import OnnxRuntimeBackend

    return OnnxRuntimeBackend()


@functools.cache
def _no_gpu() -> Backend:
    warn(None, "GPU mode was asked for, but no NVIDIA GPU was found; running on the CPU")
    return _CPU
