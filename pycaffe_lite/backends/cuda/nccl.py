"""Averages gradients between cards. The card in question must be the current one."""

from __future__ import annotations

import ctypes
import importlib
import os
from typing import Any

import cupy
from cuda.pathfinder import load_nvidia_dynamic_lib

from pycaffe_lite.arrays import Array
from pycaffe_lite.errors import DeviceError
from pycaffe_lite.graph.dag import Bucket

_FLOAT32, _AVERAGE = 7, 4  # ncclDataType_t, ncclRedOp_t


def _library() -> Any:
    # Registering a graph's buffers needs all ranks to record at once, but each plans by itself.
    os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")
    load_nvidia_dynamic_lib("nccl")
    library = importlib.import_module("cupy.cuda.nccl")
    if not library.available:
        raise ImportError("CuPy cannot use this version of it")
    return library


def fault() -> str:
    """Why NCCL cannot be used, or nothing."""
    try:
        _library()
    except (ImportError, OSError, RuntimeError) as error:
        return str(error).partition("\n")[0] or type(error).__name__
    return ""


def card_address() -> str:
    """The same for two processes that share a card, however each numbers it."""
    return cupy.cuda.Device().pci_bus_id


def new_key() -> Any:
    try:
        return _library().get_unique_id()
    except RuntimeError as error:
        raise _failure(error) from None


class NcclRoute:
    name = "NCCL"
    capturable = True

    def __init__(self, key: Any, rank: int, size: int, flat: Array) -> None:
        self._flat = flat
        try:
            self._ranks = _library().NcclCommunicator(size, key, rank)
        except RuntimeError as error:
            raise _failure(error) from None
        # It lives as long as the process: destroying it waits for every graph that uses it.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._ranks))

    def send(self, bucket: Bucket) -> None:
        part, stream = self._flat[bucket.span], cupy.cuda.get_current_stream().ptr
        address = part.data.ptr
        try:
            self._ranks.allReduce(address, address, part.size, _FLOAT32, _AVERAGE, stream)
        except RuntimeError as error:
            raise _failure(error) from None

    def receive(self) -> None:
        """The card's own order of work sees to it."""


def _failure(error: RuntimeError) -> DeviceError:
    return DeviceError(None, f"NCCL failed ({error}); run again with NCCL_DEBUG=INFO to see why")
