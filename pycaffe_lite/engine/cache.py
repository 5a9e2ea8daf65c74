"""The compiled plans of one segment, and the choice of when another is worth making."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from typing import Any

from pycaffe_lite.engine.runner import Runner

_MOST_TUNED, _MOST_QUICK = 32, 256
_MOST_COUNTS = 1024
#: Besides the largest runner, others may hold this much, or as much again as it does.
_SPARE_BYTES = 256 << 20
#: A key is regular once it has come this often in as many recent calls as the deque holds.
_RECENT, _REGULAR, _REGULAR_IF_QUICK = 64, 8, 24
#: A job is a span and what is wanted of it. Its sizes are the shapes of its blobs.
_Key = tuple[Hashable, Hashable]
#: Given what the quick plans of its job share it makes one of those, and given None a tuned one.
_Compile = Callable[[dict[Hashable, Any] | None], Runner]


class RunnerCache:
    """Tuning takes as long as many passes, so it is for the first key and those that come back.

    A job that keeps changing its sizes gets a quick plan for each, if the backend has those, and
    otherwise runs layer by layer.
    """

    def __init__(self) -> None:
        self._tuned: OrderedDict[_Key, Runner] = OrderedDict()
        self._quick: OrderedDict[_Key, Runner] = OrderedDict()
        #: What makes those quick runners again whose blobs have moved.
        self._moved: OrderedDict[_Key, Callable[[], Runner]] = OrderedDict()
        #: How many more times each key must come before it is compiled.
        self._waits: OrderedDict[_Key, int] = OrderedDict()
        #: By job: the sizes that it first came with, and what its quick plans share.
        self._jobs: OrderedDict[Hashable, tuple[Hashable, dict[Hashable, Any]]] = OrderedDict()
        self._recent: deque[int] = deque(maxlen=_RECENT)
        #: Doubles at each eviction, so that a cycle too long for the cache stops compiling.
        self._patience = 1
        self._last: tuple[_Key | None, Runner | None] = None, None

    def repeated(self, key: _Key) -> Runner | None:
        """The tuned runner, if the last call had this key too. It spares hashing the key."""
        return self._last[1] if key == self._last[0] else None

    def get(self, key: _Key, compile: _Compile, urgent: bool, has_quick: bool) -> Runner | None:
        self._recent.append(hash(key))
        self._last = key, self._tuned.get(key)
        if key in self._tuned:
            self._tuned.move_to_end(key)
            return self._tuned[key]
        is_first, count = not self._jobs, self._recent.count(hash(key))
        first_sizes, shared = self._jobs[key[0]] = self._jobs.pop(key[0], (key[1], {}))
        _trim(self._jobs, _MOST_TUNED)
        if has_quick and (shared or key[1] != first_sizes):
            if count < _REGULAR_IF_QUICK:
                if key not in self._quick:
                    self._quick[key] = self._moved.pop(key, lambda: compile(shared))()
                    _evict(self._quick, _MOST_QUICK)
                self._quick.move_to_end(key)
                return self._quick[key]
            self._quick.pop(key, None)
        elif not (is_first or urgent or count >= _REGULAR) and self._must_wait(key):
            return None
        self._tuned[key] = runner = compile(None)
        self._patience <<= min(_evict(self._tuned, _MOST_TUNED), 1)
        return runner

    def _must_wait(self, key: _Key) -> bool:
        if wait := self._waits.pop(key, self._patience):
            self._waits[key] = wait - 1
            _trim(self._waits, _MOST_COUNTS)
        return wait > 0

    def blobs_have_moved(self) -> None:
        self._moved.update((key, runner.again) for key, runner in self._quick.items())
        _trim(self._moved, _MOST_QUICK)
        self._last = None, None
        self._tuned.clear()
        self._quick.clear()

    def clear(self) -> None:
        self.blobs_have_moved()
        self._moved.clear()
        for _, shared in self._jobs.values():
            shared.clear()


def _trim(entries: OrderedDict[Any, Any], most: int) -> None:
    while len(entries) > most:
        entries.popitem(last=False)


def _evict(runners: OrderedDict[_Key, Runner], most: int) -> int:
    """Drops the oldest until the rest fit, and returns how many those were."""
    count = len(runners)
    while len(runners) > 1:
        sizes = [runner.nbytes for runner in runners.values()]
        if len(sizes) <= most and sum(sizes) - max(sizes) <= max(*sizes, _SPARE_BYTES):
            break
        runners.popitem(last=False)
    return count - len(runners)
