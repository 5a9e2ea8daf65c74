"""Watches which blobs the user looks at, to decide which ones a plan should write."""

from __future__ import annotations

from collections.abc import Mapping

from pycaffe_lite.memory import Memory

#: A replay costs about ten planned passes, and keeping a blob a few percent of one. So a blob
#: that is read twice within this many passes is kept, until as many go by without a read.
MEMORY_PASSES = 32


class Usage:
    def __init__(self) -> None:
        self.watched: Mapping[int, Memory] = {}
        self._pass = 0
        self._last_read: dict[int, int] = {}
        self._popular: set[int] = set()

    def blobs_to_keep(self) -> frozenset[int]:
        """Call it once before each pass."""
        self._pass += 1
        read = [blob for blob, memory in self.watched.items() if memory.exposed]
        if not read and not self._popular:
            return frozenset()
        horizon = self._pass - MEMORY_PASSES
        for blob in read:
            if self._last_read.get(blob, horizon) > horizon:
                self._popular.add(blob)
            self._last_read[blob] = self._pass
        self._popular = {blob for blob in self._popular if self._last_read[blob] > horizon}
        return frozenset(self._popular.union(blob for blob in read if self.watched[blob].held))
