"""Signals during training. They become requests, so that no iteration is left half done."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

from pycaffe_lite.core import log
from pycaffe_lite.solver.monitor import Monitor


@contextlib.contextmanager
def handling(numbers: Iterable[int], handle: Callable[[int], None]) -> Iterator[None]:
    """Calls `handle` for these signals during the block, if this is the main thread."""
    pid = os.getpid()
    before: dict[int, Any] = {}

    def receive(number: int, frame: FrameType | None) -> None:
        if os.getpid() == pid:
            handle(number)
        else:  # a Python layer's forked worker, which `terminate` must still end
            signal.signal(number, before[number])
            signal.raise_signal(number)

    try:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                before[number] = signal.signal(number, receive)
        yield
    finally:
        for number, handler in before.items():
            if signal.getsignal(number) is receive:  # or a callback has installed its own
                signal.signal(number, handler)


@contextlib.contextmanager
def unwinding() -> Iterator[None]:
    """SIGTERM and SIGHUP still end the process, but only once the block has cleared up."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    received: list[int] = []

    def handle(number: int) -> None:
        received.append(number)
        if len(received) == 1:
            raise SystemExit(128 + number)

    try:
        with handling([n for n in numbers if signal.getsignal(n) is signal.SIG_DFL], handle):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])


@contextlib.contextmanager
def deferred_signals(monitor: Monitor) -> Iterator[None]:
    """For a call from Python: Ctrl-C and SIGTERM act as usual, but once the block has ended.

    SIGTERM, which ends the process, gets a snapshot first. A second Ctrl-C raises at once. A
    handler that the user has installed is left alone.
    """
    usual = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    received: set[int] = set()

    def handle(number: int) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.add(number)
        monitor.snapshot_wanted |= number == signal.SIGTERM
        monitor.stop_wanted = True

    try:
        with handling(
            [n for n, handler in usual.items() if signal.getsignal(n) is handler], handle
        ):
            yield
    except Exception as error:
        if signal.SIGTERM in received:  # the process ends below, before anybody could report it
            log.error(str(error))
        raise
    finally:
        if signal.SIGTERM in received:
            signal.raise_signal(signal.SIGTERM)
    if signal.SIGINT in received:
        raise KeyboardInterrupt
