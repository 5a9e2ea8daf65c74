"""Spreads NumPy work over the cores.

Left alone, NumPy uses every core for matrix products and one for all else. We hold BLAS to one
thread and give each core a whole piece of work instead: its patches, product and activation then
share a cache, and NumPy releases the GIL during each.
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

import numpy as np

from pycaffe_lite.arrays import Array

Item = TypeVar("Item")
Result = TypeVar("Result")

#: More threads than this mostly wait for the GIL.
_MOST_THREADS = 16
_CACHED_ELEMENTS = 1 << 16

_lock = threading.Lock()
_users = 0
_limiter: Any = None


@functools.cache
def _blas() -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


@functools.cache
def count() -> int:
    """As many as BLAS would use, so OMP_NUM_THREADS and OPENBLAS_NUM_THREADS are obeyed."""
    counts = [library["num_threads"] for library in _blas().info()]
    return min(min(counts, default=os.cpu_count() or 1), _MOST_THREADS)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count() - 1, thread_name_prefix="pycaffe-lite-cpu")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of the threads


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    global _users, _limiter
    count()
    with _lock:
        if not _users:
            _limiter = _blas().limit(limits=1)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limiter.restore_original_limits()


def each(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`[function(item) for item in items]`, on all cores."""
    helpers = min(count(), len(items)) - 1
    if helpers <= 0:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    queue = iter(list(enumerate(items)))

    def work() -> None:
        with np.errstate(all="ignore"):
            for index, item in queue:
                results[index] = function(item)

    futures = [_pool().submit(work) for _ in range(helpers)]
    try:
        work()
    finally:
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()
    return results


def pieces(size: int, most: int) -> list[slice]:
    """`range(size)` in even slices of at most `most`, in a number that keeps every core busy."""
    parts = -(-size // max(most, 1))
    if parts > 1:
        parts = min(-(-parts // count()) * count(), size)
    return [slice(size * i // parts, size * (i + 1) // parts) for i in range(parts)]


def shares(size: int) -> list[slice]:
    """`range(size)` in one slice for each core."""
    return pieces(size, -(-size // count()))


def batches(array: Array) -> list[slice]:
    """Runs along the first axis that fit a core's cache several times over."""
    return pieces(len(array), _CACHED_ELEMENTS * len(array) // array.size)
