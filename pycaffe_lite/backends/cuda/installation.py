"""Opens a card, or says what to install for it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator

from pycaffe_lite.backends.base import Backend
from pycaffe_lite.backends.cuda import driver
from pycaffe_lite.backends.cuda.driver import MAXWELL, TURING
from pycaffe_lite.core.errors import DeviceError


@functools.cache
def check_libraries(device_id: int) -> None:
    """Loads them, which takes no memory on any card."""
    with _advising(device_id):
        from pycaffe_lite.backends.cuda import backend, libraries  # noqa: F401

        libraries.cudnn_frontend()


def open_backend(device_id: int) -> Backend:
    with _advising(device_id):
        from pycaffe_lite.backends.cuda.backend import CudaBackend

        return CudaBackend(device_id)


@contextlib.contextmanager
def _advising(device_id: int) -> Iterator[None]:
    try:
        yield
    except DeviceError:
        raise
    except (ImportError, OSError, RuntimeError) as error:
        advice = installation_advice(driver.version(), driver.capability(device_id))
        reason = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
        raise DeviceError(
            None, f"GPU {device_id} is present but cannot be used ({reason}); {advice}"
        ) from error


def extra_for(driver_version: int, card: int) -> str:
    """`driver_version` is CUDA's, as in 12040. The Makefile makes the same choice."""
    if card < TURING:
        return "cuda-legacy"
    return "cuda" if driver_version >= 13000 else "cuda12"


def installation_advice(driver_version: int, card: int) -> str:
    if card < MAXWELL:
        return f"its compute capability is {card / 10}, and 5.0 is the least; use the CPU"
    extra = extra_for(driver_version, card)
    first = "install an NVIDIA driver for CUDA 12, then " if driver_version < 12000 else ""
    return (
        f"{first}install the `{extra}` extra, in an environment that has no other version of "
        f"CUDA's wheels: in pycaffe-lite's folder, run pip install '.[{extra}]'"
    )
