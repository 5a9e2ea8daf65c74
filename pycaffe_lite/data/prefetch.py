"""Prepares batches on a thread, ahead of the net."""

from __future__ import annotations

import itertools
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from queue import SimpleQueue
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pycaffe_lite.core.arrays import Shape
from pycaffe_lite.data.batch import Batch
from pycaffe_lite.data.workers import THREAD_PREFIX, Workers

#: Stopping waits no longer than this, because the garbage collector may ask for it on a thread
#: that holds a lock which the prefetch thread needs. That thread then ends a little later.
_PATIENCE_SECONDS = 5.0
#: While one batch is being put together, the cores decode the next.
BATCHES_IN_PROGRESS = 3


class Workspace:
    """What a reader may use to make one batch: threads, and buffers that later batches reuse.

    They are reused because touching fresh memory costs more than copying images into it.
    """

    def __init__(self, workers: Workers) -> None:
        self.workers = workers
        self._buffer: NDArray[Any] = np.empty(0)
        #: For images of several sizes. Whoever fills it replaces it if it is too small.
        self.packed: NDArray[np.uint8] = np.empty(0, np.uint8)

    def buffer(self, shape: Shape, dtype: DTypeLike) -> NDArray[Any]:
        if self._buffer.shape != shape or self._buffer.dtype != dtype:
            self._buffer = np.empty(shape, dtype)
        return self._buffer


class Reader(Protocol):
    """Makes a source layer's batches. It must not refer to the layer, or that would never die."""

    #: Whether decoding processes can make its batches. It may depend on `shapes`.
    shares_out: bool

    def shapes(self) -> list[Shape]:
        """The shapes in the first batch."""

    def load(self, index: int, workspace: Workspace) -> Batch | Callable[[], Batch]:
        """Batch number `index`, which depends on nothing that was loaded before.

        It may leave the rest of its work in a function, which runs beside the next `load`.
        """

    def reseed(self, seed: int) -> None:
        """Makes every random choice follow from `seed`. Never called during a `load`."""

    def close(self) -> None: ...


class _Producer(threading.Thread):
    """Loads batches from `first` on, up to `depth` past the one that the net has.

    Ctrl-C may stop `wait_for` at any point, so that only sets and reads state, holds no lock, and
    may be called again. The two queues carry nothing but a nudge to look at the state.
    """

    def __init__(self, reader: Reader, first: int, depth: int, at_once: int) -> None:
        super().__init__(name=f"{THREAD_PREFIX}prefetch", daemon=True)
        self._reader, self._first, self._depth = reader, first, depth
        self._at_once = at_once
        self._pid, self._wanted = os.getpid(), first
        self._results: dict[int, Batch | BaseException] = {}
        self._for_producer: SimpleQueue[None] = SimpleQueue()
        self._for_net: SimpleQueue[None] = SimpleQueue()
        self._stopping = self._closing = self._is_woken_later = False
        self._reader_owner = threading.Lock()

    def can_give(self, index: int) -> bool:
        is_ours = self._pid == os.getpid()  # a fork drops threads, and shares the buffers
        return is_ours and not self._stopping and (self.is_alive() or index in self._results)

    def wait_for(self, index: int) -> Batch | BaseException:
        self._wanted = index
        is_woken_later, self._is_woken_later = self._is_woken_later, False
        if not (is_woken_later and index in self._results):
            _nudge(self._for_producer)
        while index not in self._results:
            self._for_net.get()
        return self._results[index]

    def peek(self, index: int) -> Batch | BaseException | None:
        return self._results.get(index)

    def wake(self) -> None:
        self._is_woken_later = True
        _nudge(self._for_producer)

    def run(self) -> None:
        finishers = ThreadPoolExecutor(self._at_once, f"{THREAD_PREFIX}finish")
        try:
            with closing(Workers()) as workers:
                try:
                    self._produce(workers, finishers)
                finally:
                    finishers.shutdown(cancel_futures=self._stopping)
        finally:
            if self._closing:
                self._close_reader()

    def _produce(self, workers: Workers, finishers: ThreadPoolExecutor) -> None:
        # The batches that wait, and the one that the net has.
        workspaces = [Workspace(workers) for _ in range(self._depth + 1)]
        for index in itertools.count(self._first):
            while index > self._wanted + self._depth and not self._stopping:
                self._for_producer.get()
            if self._stopping:
                return
            self._results.pop(index - len(workspaces), None)
            try:
                batch = self._reader.load(index, workspaces[index % len(workspaces)])
                if callable(batch):
                    finishers.submit(self._finish, index, batch)
                else:
                    self._deliver(index, batch)
            except BaseException as error:
                return self._deliver(index, error)

    def _finish(self, index: int, rest: Callable[[], Batch]) -> None:
        try:
            self._deliver(index, rest())
        except BaseException as error:
            self._deliver(index, error)

    def _deliver(self, index: int, result: Batch | BaseException) -> None:
        self._results[index] = result
        _nudge(self._for_net)

    def stop(self) -> None:
        """Ends the thread, and leaves the reader open."""
        self._stopping = True
        _nudge(self._for_producer)
        if self.is_alive():
            self.join()

    def close(self) -> None:
        """Ends the thread, and closes the reader once the thread has let go of it."""
        self._stopping = self._closing = True
        _nudge(self._for_producer)
        is_ours = threading.current_thread().name.startswith(THREAD_PREFIX)  # it may wait for those
        if self.is_alive() and not is_ours:
            self.join(_PATIENCE_SECONDS)
        if not self.is_alive():
            self._close_reader()

    def _close_reader(self) -> None:
        if self._reader_owner.acquire(blocking=False):
            self._reader.close()


def _nudge(queue: SimpleQueue[None]) -> None:
    if queue.empty():
        queue.put(None)


def _close(reader: Reader, producers: list[_Producer]) -> None:
    (producers.pop() if producers else reader).close()


class Prefetcher:
    """Gives a reader's batches in order. Its thread starts with the first that is asked for."""

    def __init__(self, reader: Reader, depth: int, at_once: int = BATCHES_IN_PROGRESS) -> None:
        self._reader = reader
        self._depth, self._at_once = depth, at_once
        #: The number of the batch that `next` gives next.
        self.position = 0
        #: The running producer, if there is one. A list, so that the finalizer can share it.
        self._producers: list[_Producer] = []
        self._finalizer = weakref.finalize(self, _close, reader, self._producers)

    def next(self) -> Batch:
        """The batch is valid until the next call. After an error, that call tries it again."""
        assert self._finalizer.alive
        producer = self._producers[0] if self._producers else None
        if not (producer and producer.can_give(self.position)):
            self._stop()
            producer = _Producer(self._reader, self.position, self._depth, self._at_once)
            self._producers.append(producer)
            producer.start()
        result = producer.wait_for(self.position)
        if isinstance(result, BaseException):
            self._stop()
            raise result
        self.position += 1
        return result

    def peek(self) -> Batch:
        """What `next` will give unless `seek` comes first. It is empty if that is not ready."""
        result = self._producers[0].peek(self.position) if self._producers else None
        return () if result is None or isinstance(result, BaseException) else result

    def wake(self) -> None:
        """Says that now is the best time to start on another batch, which takes the GIL.

        The following `next` then leaves the thread asleep, if its batch is ready.
        """
        for producer in self._producers:
            producer.wake()

    def seek(self, seed: int, position: int) -> None:
        """Drops the batches that were made ahead, and goes on from another place."""
        self._stop()
        self._reader.reseed(seed)
        self.position = position

    def _stop(self) -> None:
        for producer in self._producers:
            producer.stop()
        self._producers.clear()

    def close(self) -> None:
        self._finalizer()
