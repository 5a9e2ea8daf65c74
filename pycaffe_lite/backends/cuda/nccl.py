"""Averages gradients between cards. The card in question must be the current one."""

from __future__ import annotations

import importlib
import os
import threading
import time
from typing import Any

import cupy
from cuda.pathfinder import load_nvidia_dynamic_lib

from pycaffe_lite.core import log
from pycaffe_lite.core.arrays import Array
from pycaffe_lite.core.errors import DeviceError
from pycaffe_lite.graph.dag import Bucket

_FLOAT32, _AVERAGE = 7, 4  # ncclDataType_t, ncclRedOp_t
_WATCH_SECONDS = 1.0


def _library() -> Any:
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
    """All ranks send the buckets in one order, each on one stream, as NCCL requires."""

    name = "NCCL"
    #: NCCL lets a call into a CUDA graph only if all ranks record it together, and then launch

    def __init__(self, key: Any, rank: int, size: int, flat: Array) -> None:
        self._flat = flat
        #: Backward goes on beside it, on the default stream.
        self._stream = cupy.cuda.Stream(non_blocking=True)
        try:
            self._ranks = _library().NcclCommunicator(size, key, rank)
        except RuntimeError as error:
            raise _failure(error) from None
        threading.Thread(target=_watch, args=(self._ranks,), daemon=True).start()

    def send(self, bucket: Bucket) -> None:
        part = self._flat[bucket.span]
        address = part.data.ptr
        self._stream.wait_event(cupy.cuda.get_current_stream().record())
        try:
            self._ranks.allReduce(address, address, part.size, _FLOAT32, _AVERAGE, self._stream.ptr)
        except RuntimeError as error:
            raise _failure(error) from None

    def receive(self) -> None:
        with self._flat.device:
            cupy.cuda.Stream.null.wait_event(self._stream.record())


def _watch(ranks: Any) -> None:
    """After a network error the card waits for ever, and NCCL tells only those who ask.

    This thread also keeps the communicator for as long as the process lives, because destroying
    it may wait for the other ranks.
    """
    try:
        while True:
            time.sleep(_WATCH_SECONDS)
            ranks.check_async_error()
    except RuntimeError as error:
        log.error(str(_failure(error)))
        os._exit(1)  # nothing can be raised in a thread that waits for the card


def _failure(error: RuntimeError) -> DeviceError:
    return DeviceError(None, f"NCCL failed ({error}); run again with NCCL_DEBUG=INFO to see why")
