"""The compiled plans of one segment, and the choice of when another is worth making."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable

from pycaffe_lite.engine.runner import Runner

_MOST_RUNNERS = 32
_MOST_COUNTS = 1024
#: Besides the largest runner, others may hold this much, or as much again as it does.
_SPARE_BYTES = 256 << 20


class RunnerCache:
    """Compiling takes as long as many passes, so only the first key and those that repeat are.

    A detector that sees a new shape on each call therefore runs layer by layer, at no extra cost.
    """

    def __init__(self) -> None:
        self._runners: OrderedDict[Hashable, Runner] = OrderedDict()
        #: How many more times each key must come before it is compiled.
        self._waits: OrderedDict[Hashable, int] = OrderedDict()
        #: Doubles at each eviction, so that a cycle too long for the cache stops compiling.
        self._patience = 1
        self._is_new = True

    def get(self, key: Hashable, compile: Callable[[], Runner], urgent: bool) -> Runner | None:
        if key in self._runners:
            self._runners.move_to_end(key)
            return self._runners[key]
        wait = self._waits.pop(key, 0 if self._is_new or urgent else self._patience)
        self._is_new = False
        if wait:
            self._waits[key] = wait - 1
            if len(self._waits) > _MOST_COUNTS:
                self._waits.popitem(last=False)
            return None
        self._runners[key] = runner = compile()
        while len(self._runners) > 1 and self._is_overfull():
            self._runners.popitem(last=False)
            self._patience *= 2
        return runner

    def clear(self) -> None:
        self._runners.clear()

    def _is_overfull(self) -> bool:
        sizes = sorted(runner.nbytes for runner in self._runners.values())
        return len(sizes) > _MOST_RUNNERS or sum(sizes[:-1]) > max(sizes[-1], _SPARE_BYTES)
