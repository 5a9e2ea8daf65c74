"""Copies to the card through pinned memory, so that the host never waits for work in progress."""

from __future__ import annotations

from collections import deque
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from pycaffe_lite.arrays import Array
from pycaffe_lite.backends.cpu import threads

#: The card fetches one chunk while the host's cores fill the next, a piece each.
_CHUNK_BYTES = 16 << 20
_PIECE_BYTES = 2 << 20
_MOST_IN_FLIGHT = 32


class Staging:
    def __init__(self) -> None:
        #: Memory that must not be reused until its event has passed.
        self._in_flight: deque[tuple[Any, object]] = deque()
        self._side = cupy.cuda.Stream(non_blocking=True)

    def upload(self, source: NDArray[Any], target: Array) -> None:
        """Queues a copy on the current stream. `source` is free to change at once."""
        flat = np.ascontiguousarray(source).reshape(-1).view(np.uint8)
        stream = cupy.cuda.get_current_stream()
        for start in range(0, len(flat), _CHUNK_BYTES):
            chunk = flat[start : start + _CHUNK_BYTES]
            pinned = cupy.cuda.alloc_pinned_memory(len(chunk))
            _copy(chunk, np.frombuffer(pinned, np.uint8, len(chunk)))
            (target.data + start).copy_from_host_async(pinned.ptr, len(chunk), stream)
            self.keep(pinned)

    def download(self, source: Array) -> NDArray[Any]:
        """Queues a copy on the current stream. The result is valid once that has been done."""
        pinned = cupy.cuda.alloc_pinned_memory(max(source.nbytes, 1))
        source.data.copy_to_host_async(pinned.ptr, source.nbytes)
        return np.frombuffer(pinned, source.dtype, source.size).reshape(source.shape)

    def fetch(self, source: NDArray[Any]) -> Array:
        """A copy made on a second stream, beside the work in progress. `keep` it after its use."""
        with self._side:
            target = cupy.empty(source.shape, source.dtype)
            self.upload(source, target)
        cupy.cuda.get_current_stream().wait_event(self._side.record())
        return target

    def keep(self, memory: object) -> None:
        """Holds on to `memory` until the current stream has done all that it has been given."""
        in_flight = self._in_flight
        in_flight.append((cupy.cuda.get_current_stream().record(), memory))
        if len(in_flight) > _MOST_IN_FLIGHT:
            in_flight[0][0].synchronize()
        while in_flight and in_flight[0][0].done:
            in_flight.popleft()


def _copy(source: NDArray[Any], target: NDArray[Any]) -> None:
    pieces = [slice(start, start + _PIECE_BYTES) for start in range(0, len(source), _PIECE_BYTES)]
    threads.each(lambda piece: np.copyto(target[piece], source[piece]), pieces)
