"""Starts the ranks of a job on this machine, and ends them all when one fails."""

from __future__ import annotations

import _thread
import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Collection, Iterator
from multiprocessing import connection, resource_tracker
from multiprocessing.process import BaseProcess
from typing import Any

from pycaffe_lite.core.errors import CaffeError
from pycaffe_lite.parallel.local import LocalGroup, new_key

#: The status of a rank that ends only because another has. That one's status is the job's.
FOLLOWED = 75

#: Set in a rank once it has its handlers.
_ready = threading.Event()


class Launcher:
    """Each rank calls `work(join)`, and `join()` gives it its group."""

    def __init__(self, work: Callable[[Callable[[], LocalGroup]], None], size: int) -> None:
        # A forked process could not use the card.
        context, key = multiprocessing.get_context("spawn"), new_key().encode()
        # On Windows `os.kill` ends a process whatever the signal, so signals go through a pipe.
        self._inbox, self._outbox = context.Pipe(duplex=False)
        self._ranks: list[BaseProcess] = [
            context.Process(
                target=_run_rank, args=(work, key, rank, size, self._inbox), name=f"rank {rank}"
            )
            for rank in range(size)
        ]
        self._signals: list[int] = []

    def pass_on(self, number: int) -> None:
        """Sends a signal to rank 0, which tells the others."""
        self._signals.append(number)

    def run(self, held_signals: Collection[int], explained: Collection[int]) -> int:
        """Returns 0, or a status that is `explained` by the rank's own log. Others are errors.

        The held signals wait until a rank calls `release_signals`.
        """
        try:
            with _held(held_signals):
                for process in self._ranks:
                    process.start()
            return self._wait(explained)
        finally:
            started = [process for process in self._ranks if process.pid]
            for process in started:
                process.kill()
            for process in started:
                process.join()

    def _wait(self, explained: Collection[int]) -> int:
        while True:
            statuses = [process.exitcode for process in self._ranks]
            for rank, status in enumerate(statuses):
                if status and status in explained:
                    return status
                if status and status != FOLLOWED:
                    raise _died(rank, status)
            if None not in statuses:
                if any(statuses):
                    raise _died(statuses.index(0) if 0 in statuses else 0, 0)
                return 0
            while self._signals:
                self._outbox.send(self._signals.pop(0))
            running = [p.sentinel for p, status in zip(self._ranks, statuses) if status is None]
            connection.wait(running, timeout=0.05)


def release_signals(numbers: Collection[int]) -> None:
    _ready.set()
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)


@contextlib.contextmanager
def _held(numbers: Collection[int]) -> Iterator[None]:
    """Processes that start in the block inherit the mask, and so survive until they are ready."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # starting it would lift the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _died(rank: int, status: int) -> CaffeError:
    if status >= 0:
        return CaffeError(None, f"rank {rank} left early, with status {status}")
    number = -status
    cause = "; if nobody did that, the machine ran out of memory" if number == 9 else ""
    return CaffeError(
        None, f"rank {rank} was ended by signal {number} ({signal.strsignal(number)}){cause}"
    )


def _run_rank(
    work: Callable[[Callable[[], LocalGroup]], None], key: bytes, rank: int, size: int, inbox: Any
) -> None:
    threading.Thread(target=_end_with_launcher, daemon=True).start()
    if not rank:
        threading.Thread(target=_receive_signals, args=(inbox,), daemon=True).start()
    work(lambda: LocalGroup(key, rank, size))


def _receive_signals(inbox: Any) -> None:
    _ready.wait()
    with contextlib.suppress(EOFError, OSError):  # the launcher has gone
        while True:
            _thread.interrupt_main(inbox.recv())


def _end_with_launcher() -> None:
    launcher = multiprocessing.parent_process()
    assert launcher is not None
    launcher.join()
    os._exit(FOLLOWED)
