"""Prepares batches on a thread, ahead of the net."""

from __future__ import annotations

import os
import threading
import weakref
from contextlib import closing
from queue import SimpleQueue
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pycaffe_lite.arrays import Shape
from pycaffe_lite.data.batch import Batch
from pycaffe_lite.data.workers import THREAD_PREFIX, Workers

#: Stopping waits no longer than this, because the garbage collector may ask for it on a thread
#: that holds a lock which the prefetch thread needs. That thread then ends a little later.
_PATIENCE_SECONDS = 5.0


class Workspace:
    """What a reader may use to make one batch: threads, and a buffer that later batches reuse."""

    def __init__(self, workers: Workers) -> None:
        self.workers = workers
        self._buffer: NDArray[Any] = np.empty(0)

    def buffer(self, shape: Shape, dtype: DTypeLike) -> NDArray[Any]:
        """Reused because touching fresh memory costs more than copying images into it."""
        if self._buffer.shape != shape or self._buffer.dtype != dtype:
            self._buffer = np.empty(shape, dtype)
        return self._buffer


class Reader(Protocol):
    """Makes a source layer's batches. It must not refer to the layer, or that would never die."""

    def shapes(self) -> list[Shape]:
        """The shapes in the first batch."""

    def load(self, index: int, workspace: Workspace) -> Batch:
        """Batch number `index`, which depends on nothing that was loaded before."""

    def reseed(self, seed: int) -> None:
        """Makes every random choice follow from `seed`. Never called during a `load`."""

    def close(self) -> None: ...


class _Producer(threading.Thread):
    """Loads batches from `first` on, one for each ticket, until it fails or is stopped."""

    def __init__(self, reader: Reader, first: int, depth: int) -> None:
        super().__init__(name=f"{THREAD_PREFIX}prefetch", daemon=True)
        self.pid = os.getpid()
        self.tickets: SimpleQueue[None] = SimpleQueue()
        self.results: SimpleQueue[Batch | BaseException] = SimpleQueue()
        self._reader, self._first, self._depth = reader, first, depth
        self._stopping = self._closing = False
        self._reader_owner = threading.Lock()
        for _ in range(depth):
            self.tickets.put(None)

    def run(self) -> None:
        try:
            with closing(Workers()) as workers:
                self._produce(workers)
        except BaseException as error:
            self.results.put(error)
        finally:
            if self._closing:
                self._close_reader()

    def _produce(self, workers: Workers) -> None:
        # The batches that wait, and the one that the net has.
        workspaces = [Workspace(workers) for _ in range(self._depth + 1)]
        index = self._first
        while True:
            self.tickets.get()
            if self._stopping:
                return
            self.results.put(self._reader.load(index, workspaces[index % len(workspaces)]))
            index += 1

    def stop(self) -> None:
        """Ends the thread, and leaves the reader open."""
        self._stopping = True
        self.tickets.put(None)
        self.join()

    def close(self) -> None:
        """Ends the thread, and closes the reader once the thread has let go of it."""
        self._stopping = self._closing = True
        self.tickets.put(None)
        if not threading.current_thread().name.startswith(THREAD_PREFIX):  # it may wait for those
            self.join(_PATIENCE_SECONDS)
        if not self.is_alive():
            self._close_reader()

    def _close_reader(self) -> None:
        if self._reader_owner.acquire(blocking=False):
            self._reader.close()


def _close(reader: Reader, producers: list[_Producer]) -> None:
    (producers.pop() if producers else reader).close()


class Prefetcher:
    """Gives a reader's batches in order. Its thread starts with the first that is asked for."""

    def __init__(self, reader: Reader, depth: int) -> None:
        self._reader = reader
        self._depth = depth
        #: The number of the batch that `next` gives next.
        self.position = 0
        #: The running producer, if there is one. A list, so that the finalizer can share it.
        self._producers: list[_Producer] = []
        self._finalizer = weakref.finalize(self, _close, reader, self._producers)

    def next(self) -> Batch:
        """The batch is valid until the next call. After an error, that call tries it again."""
        assert self._finalizer.alive
        if not self._producers or self._producers[0].pid != os.getpid():  # a fork drops threads
            producer = _Producer(self._reader, self.position, self._depth)
            producer.start()
            self._producers[:] = [producer]
        producer = self._producers[0]
        result = producer.results.get()
        if isinstance(result, BaseException):
            self._producers.pop().join()
            raise result
        self.position += 1
        producer.tickets.put(None)
        return result

    def seek(self, seed: int, position: int) -> None:
        """Drops the batches that were made ahead, and goes on from another place."""
        if self._producers:
            self._producers[0].stop()
            self._producers.clear()
        self._reader.reseed(seed)
        self.position = position

    def close(self) -> None:
        self._finalizer()
