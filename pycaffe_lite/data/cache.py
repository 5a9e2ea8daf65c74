"""Keeps decoded images for later epochs."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycaffe_lite.core.arrays import Shape
from pycaffe_lite.core.errors import Where, warn
from pycaffe_lite.data.decoders import Decoded, Job, new_buffer
from pycaffe_lite.data.images import Room

#: What Python needs besides the pixels to keep an image, rounded up.
_ENTRY_BYTES = 1024
#: Images lie in a few slabs, which the decoding processes can read.
_FIRST_SLAB_BYTES = 32 << 20


class ImageCache:
    """Takes images until it is full. Evicting would not help, since each comes once in an epoch."""

    def __init__(self, mebibytes: int, where: Where) -> None:
        #: For each image, a job that takes no time.
        self.images: dict[Hashable, Job] = {}
        self._mebibytes, self._where = mebibytes, where
        self._room = mebibytes << 20
        self._lock = threading.Lock()
        self._slab: NDArray[np.uint8] = np.empty(0, np.uint8)
        self._used, self._pid = 0, os.getpid()

    @property
    def has_room(self) -> bool:
        return self._room >= 0

    def offer(self, key: Hashable, decoded: Decoded) -> None:
        """It keeps a copy."""
        if not self.has_room or key in self.images:
            return
        pixels, label = decoded
        with self._lock:
            if not self.has_room or key in self.images:
                return
            self._room -= pixels.nbytes + _ENTRY_BYTES
            if self._room >= 0:
                self.images[key] = self._copy(pixels, label)
                return
        warn(
            self._where,
            f"the cache is full at {len(self.images):,} images ({self._mebibytes:,} MiB), so the "
            "others are decoded in every epoch; raise cache_mib if the machine has the memory",
        )

    def _copy(self, pixels: NDArray[np.uint8], label: Any) -> Job:
        is_ours = self._pid == os.getpid()  # a fork shares the slab with its parent
        if self._used + pixels.nbytes > self._slab.nbytes or not is_ours:
            more = min(max(2 * self._slab.nbytes, _FIRST_SLAB_BYTES), self._room)
            self._slab, self._used, self._pid = new_buffer(pixels.nbytes + more), 0, os.getpid()
        memory = self._slab if self._slab.base is None else self._slab.base
        job = functools.partial(_cached, memory, self._used, pixels.shape, label)
        job(None)[0][...] = pixels
        self._used += pixels.nbytes
        return job


def look_up(
    cache: ImageCache | None, keys: Sequence[Hashable], job_of: Callable[[int], Job]
) -> tuple[list[Job], Callable[[int, Decoded], None] | None]:
    """A job for each item of a batch; and if the cache wants some of them, what takes those."""
    cached = cache.images if cache else {}
    is_filling = cache and cache.has_room and any(key not in cached for key in keys)
    jobs = [cached.get(key) or job_of(item) for item, key in enumerate(keys)]
    if not (cache and is_filling):
        return jobs, None
    return jobs, lambda item, decoded: cache.offer(keys[item], decoded)


def _cached(memory: Any, offset: int, shape: Shape, label: Any, room: Room | None) -> Decoded:
    return np.ndarray(shape, np.uint8, memory, offset), label
