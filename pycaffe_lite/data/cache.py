"""Keeps decoded images for later epochs."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycaffe_lite.core.errors import Where, warn
from pycaffe_lite.data.decoders import Decoded

#: What Python needs besides the pixels to keep an image, rounded up.
_ENTRY_BYTES = 1024
#: Images lie in a few slabs of rows this long, so that one call can gather many of them.
_ROW_BYTES = 1024
_FIRST_SLAB_BYTES = 32 << 20
_ROWS_IN_A_COPY = 8 << 10


class _Slab(np.ndarray):
    """Its type tells that an image whose `base` it is comes from a cache."""


class ImageCache:
    """Takes images until it is full. Evicting would not help, since each comes once in an epoch."""

    def __init__(self, mebibytes: int, where: Where) -> None:
        self.images: dict[Hashable, Decoded] = {}
        self._mebibytes, self._where = mebibytes, where
        self._room = mebibytes << 20
        self._lock = threading.Lock()
        self._slab, self._used = _Slab((0, _ROW_BYTES), np.uint8), 0

    @property
    def has_room(self) -> bool:
        return self._room >= 0

    def offer(self, key: Hashable, decoded: Decoded) -> None:
        """It keeps a copy."""
        if not self.has_room or key in self.images:
            return
        pixels = decoded[0]
        with self._lock:
            if not self.has_room or key in self.images:
                return
            self._room -= pixels.nbytes + _ENTRY_BYTES
            if self._room >= 0:
                self.images[key] = self._copy(pixels), decoded[1]
                return
        warn(
            self._where,
            f"the cache is full at {len(self.images):,} images ({self._mebibytes:,} MiB), so the "
            "others are decoded in every epoch; raise cache_mib if the machine has the memory",
        )

    def _copy(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        if self._used + pixels.nbytes > self._slab.nbytes:
            nbytes = pixels.nbytes + min(max(2 * self._slab.nbytes, _FIRST_SLAB_BYTES), self._room)
            self._slab = _Slab((-(-nbytes // _ROW_BYTES), _ROW_BYTES), np.uint8)
            self._used = 0
        copy: NDArray[np.uint8] = np.ndarray(pixels.shape, pixels.dtype, self._slab, self._used)
        copy[...] = pixels
        self._used += pixels.nbytes
        return copy


class CachedParts:
    """Those of a batch's parts that lie in slabs, each taken with the whole rows that it spans.

    Copying them one by one hands the GIL over so often that the training thread waits for it.
    """

    def __init__(self, images: list[Any], parts: list[Any], addresses: NDArray[Any]) -> None:
        slabs = {at: image.base for at, image in enumerate(images) if type(image.base) is _Slab}
        self.items = np.array(sorted(slabs, key=lambda at: id(slabs[at])), int)
        self._slabs = [slabs[at] for at in self.items.tolist()]
        origins = {key: slab.ctypes.data for key, slab in {id(s): s for s in self._slabs}.items()}
        starts = addresses[self.items] - np.array([origins[id(s)] for s in self._slabs], int)
        chosen = (parts[at] for at in self.items.tolist())
        spans = np.array([(len(p) - 1) * p.strides[0] + p.size // len(p) for p in chosen], int)
        self._first, self._within = np.divmod(starts, _ROW_BYTES)
        self._rows = -(-(self._within + spans) // _ROW_BYTES)
        self.nbytes = self._rows * _ROW_BYTES

    def copies(
        self, buffer: NDArray[np.uint8], start: int
    ) -> tuple[NDArray[Any], list[Callable[[], object]]]:
        """Where each part will be in the buffer, and the calls that put them there."""
        places = np.cumsum(self._rows) - self._rows
        rows = np.repeat(self._first - places, self._rows) + np.arange(self._rows.sum())
        target = buffer[start : start + len(rows) * _ROW_BYTES].reshape(-1, _ROW_BYTES)
        firsts = {id(slab): (slab, at) for slab, at in zip(self._slabs[::-1], places[::-1])}
        runs = [*reversed(firsts.values()), (None, len(rows))]
        calls: list[Callable[[], object]] = []
        for (slab, first), (_, stop) in itertools.pairwise(runs):
            for at in range(first, stop, _ROWS_IN_A_COPY):
                some = slice(at, min(at + _ROWS_IN_A_COPY, stop))
                calls.append(functools.partial(np.take, slab, rows[some], 0, target[some], "clip"))
        return start + places * _ROW_BYTES + self._within, calls
