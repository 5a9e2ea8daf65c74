"""Spreads decoding and copying over the cores."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from pycaffe_lite.core import settings
from pycaffe_lite.data.decoders import Decoders

THREAD_PREFIX = "pycaffe-lite-"
#: How many threads share work that only copies. More would mostly wait for the GIL.
COPYING_THREADS = 4

Item = TypeVar("Item")
Result = TypeVar("Result")


class Workers:
    """A thread for each core, started on first need. Decoders and NumPy release the GIL."""

    def __init__(self, count: int | None = None) -> None:
        self.count = count or settings.core_count()
        self._pool = ThreadPoolExecutor(self.count, f"{THREAD_PREFIX}decode")
        self.decoders = Decoders()

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """The results in the order of `items`, of which only a few are in progress at a time."""
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(self._pool.submit(work, item))
            if len(running) > 4 * self.count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def run(self, work: Callable[[int], object], indices: range, parts: int | None = None) -> None:
        """Calls `work` for each index, in `parts` runs. Raises the error of the first to fail."""

        def run_part(part: range) -> None:
            for index in part:
                work(index)

        parts = min(len(indices), 4 * self.count if parts is None else parts)
        if parts <= 1 or self.count == 1:
            return run_part(indices)
        size = -(-len(indices) // parts)
        deque(self.map(run_part, (indices[i : i + size] for i in range(0, len(indices), size))), 0)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self.decoders.close()
