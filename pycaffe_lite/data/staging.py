"""Hidden folders in which a database is written, so that it appears whole or not at all."""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_SUFFIX, _CONTENT = ".partial", "database"


@contextlib.contextmanager
def staged(target: Path) -> Iterator[str]:
    """Gives the path of a folder to make, which becomes `target` if the block succeeds.

    First it removes what killed writers of `target` have left. A live one holds a lock.
    """
    prefix = f".{target.name[:64]}."
    for content in target.parent.glob(f"{glob.escape(prefix)}????????{_SUFFIX}/{_CONTENT}"):
        with contextlib.suppress(OSError, NotImplementedError):
            _lock(content.parent).release()
            shutil.rmtree(content.parent)
    with contextlib.ExitStack() as stack:
        staging = Path(tempfile.mkdtemp(_SUFFIX, prefix, target.parent))
        stack.callback(shutil.rmtree, staging, ignore_errors=True)
        with contextlib.suppress(OSError, NotImplementedError):  # a file system without locks
            stack.callback(_lock(staging).release)
        # One level down, because mkdtemp's own folder is closed to other users.
        yield str(staging / _CONTENT)
        os.replace(staging / _CONTENT, target)


def _lock(staging: Path) -> Any:
    from filelock import FileLock

    lock = FileLock(staging / "lock", thread_local=False)
    lock.acquire(timeout=0)
    return lock
