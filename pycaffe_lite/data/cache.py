"""Keeps decoded images for later epochs."""

from __future__ import annotations

import threading
from collections.abc import Hashable

from pycaffe_lite.core.errors import Where, warn
from pycaffe_lite.data.decoders import Decoded

#: What Python needs besides the pixels to keep an image, rounded up.
_ENTRY_BYTES = 512


class ImageCache:
    """Takes images until it is full. Evicting would not help, since each comes once in an epoch."""

    def __init__(self, mebibytes: int, where: Where) -> None:
        self.images: dict[Hashable, Decoded] = {}
        self._mebibytes, self._where = mebibytes, where
        self._room = mebibytes << 20
        self._lock = threading.Lock()

    @property
    def has_room(self) -> bool:
        return self._room >= 0

    def offer(self, key: Hashable, decoded: Decoded) -> None:
        """It keeps a copy."""
        if not self.has_room or key in self.images:
            return
        pixels = decoded[0].copy()
        with self._lock:
            if not self.has_room or key in self.images:
                return
            self._room -= pixels.nbytes + _ENTRY_BYTES
            if self._room >= 0:
                self.images[key] = pixels, decoded[1]
                return
        warn(
            self._where,
            f"the cache is full at {len(self.images):,} images ({self._mebibytes:,} MiB), so the "
            "others are decoded in every epoch; raise cache_mib if the machine has the memory",
        )
