"""Imports a library in the middle of a pass, where Ctrl-C must do no harm."""

from __future__ import annotations

import contextlib
import functools
import importlib
import threading
from queue import SimpleQueue
from types import ModuleType


def import_whole(name: str) -> ModuleType:
    """Ctrl-C ends the wait, but not the import, which a later call finds done.

    A compiled module that is interrupted as it starts up may abort the process, as ONNX's does.
    """
    _import_on_a_thread(name)  # only the main thread is ever interrupted
    return importlib.import_module(name)


@functools.cache
def _import_on_a_thread(name: str) -> None:
    done: SimpleQueue[None] = SimpleQueue()

    def work() -> None:
        try:
            with contextlib.suppress(Exception):  # the caller's own import raises it again
                importlib.import_module(name)
        finally:
            done.put(None)

    threading.Thread(target=work, daemon=False).start()  # so that the process's exit waits for it
    done.get()  # an interrupted `join` would take the thread for ended
