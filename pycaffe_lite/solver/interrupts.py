"""Ctrl-C during a call from Python."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable
from types import FrameType


class DeferredInterrupt:
    """Makes Ctrl-C ask for a stop, and raises KeyboardInterrupt once the block has ended.

    So an iteration is never left half done. A second Ctrl-C raises at once. A handler that the
    user has installed is left alone.
    """

    def __init__(self, request_stop: Callable[[], None]) -> None:
        self._request_stop = request_stop
        self._installed = False
        self._pressed = False

    def __enter__(self) -> None:
        self._installed = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if self._installed:
            signal.signal(signal.SIGINT, self._handle)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._installed:
            replaced = signal.signal(signal.SIGINT, signal.default_int_handler)
            if replaced != self._handle:  # a callback has installed one of its own
                signal.signal(signal.SIGINT, replaced)
        if self._pressed and kind is None:
            raise KeyboardInterrupt

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._pressed:
            raise KeyboardInterrupt
        self._pressed = True
        self._request_stop()
