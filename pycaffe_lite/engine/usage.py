"""Watches what the user does between passes, to decide what the next plan should do."""

from __future__ import annotations

from collections.abc import Mapping

from pycaffe_lite.core.memory import Memory

#: A replay costs about ten planned passes, and keeping a blob a few percent of one. So a blob
#: that is read twice within this many passes is kept, until as many go by without a read.
MEMORY_PASSES = 32
#: A span is planned for backward calls until this many forward passes go by without one.
_PATIENT_PASSES = 8
_MOST_CALLS = 16


class BlobReads:
    """The one place that counts reads: by a view, through DLPack, by a tool or by another span."""

    def __init__(self) -> None:
        self.watched: Mapping[int, Memory] = {}
        self._pass = 0
        self._last_read: dict[int, int] = {}
        self._popular: set[int] = set()

    def blobs_to_keep(self) -> frozenset[int]:
        """Call it once before each pass."""
        self._pass += 1
        read = [blob for blob, memory in self.watched.items() if memory.was_read or memory.exposed]
        if not read and not self._popular:
            return frozenset()
        horizon, held = self._pass - MEMORY_PASSES, []
        for blob in read:
            memory = self.watched[blob]
            if memory.held:
                held.append(blob)
            elif not memory.was_read:
                continue
            if self._last_read.get(blob, horizon) > horizon:
                self._popular.add(blob)
            self._last_read[blob], memory.was_read = self._pass, False
        self._popular = {blob for blob in self._popular if self._last_read[blob] > horizon}
        return frozenset(self._popular.union(held))


class BackwardHabit:
    """The spans of the backward calls that follow a span's forward pass, in their order."""

    def __init__(self, guess: tuple[range, ...]) -> None:
        self._calls, self._passes_left = guess, 1

    def expected(self) -> tuple[range, ...]:
        """Call it once before each forward pass."""
        self._passes_left -= 1
        return self._calls if self._passes_left >= 0 else ()

    def saw(self, calls: list[range]) -> None:
        """These have followed the latest forward pass so far."""
        if tuple(calls) != self._calls[: len(calls)] and len(calls) <= _MOST_CALLS:
            self._calls = tuple(calls)
        self._passes_left = _PATIENT_PASSES
