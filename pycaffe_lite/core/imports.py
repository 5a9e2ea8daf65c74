"""Imports a library in the middle of a pass, where Ctrl-C must do no harm."""

from __future__ import annotations

import contextlib
import functools
import importlib
import threading
from queue import SimpleQueue


@functools.cache
def preload(name: str) -> None:
    """Imports on another thread, since only the main one is interrupted. Call it before `import`.

    A compiled module that is interrupted as it starts up may abort the process, as ONNX's does.
    Here Ctrl-C ends the wait, but not the import, which a later call finds done.
    """
    done: SimpleQueue[None] = SimpleQueue()

    def work() -> None:
        try:
            with contextlib.suppress(Exception):  # the caller's own import raises it again
                importlib.import_module(name)
        finally:
            done.put(None)

    threading.Thread(target=work, daemon=False).start()  # so that the process's exit waits for it
    done.get()  # an interrupted `join` would take the thread for ended
