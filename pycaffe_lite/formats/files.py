"""Opening and replacing files, with errors that name the path."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

from pycaffe_lite.errors import FormatError, Where, printable

PathLike: TypeAlias = str | bytes | os.PathLike[str]


def path_name(path: PathLike) -> str:
    """`path` as the user wrote it. Unlike `open`, this does not take a number for a descriptor."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"expected the path of a file, not {type(path).__name__}")
    return os.fsdecode(path)


def read_bytes(path: PathLike, limit: int = -1) -> bytes:
    """The file's content, or its first `limit` bytes."""
    name = path_name(path)
    try:
        with open(name, "rb") as file:
            return file.read(limit)
    except (OSError, ValueError) as error:  # ValueError: a NUL in the name
        cause = getattr(error, "strerror", None) or str(error)
        tried = printable(os.path.abspath(name))
        raise FormatError(Where(name), f"could not open file {tried}: {cause}") from None


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Gives a temporary path to write to, which replaces `path` if the block succeeds.

    Whatever happens, `path` holds either what it held before or all of the new content. A failure
    to write is an OSError that names `path`.
    """
    name = path_name(path)
    try:
        if os.path.exists(name) and not os.path.isfile(name):
            yield Path(name)  # a pipe or a device has to be written to, not replaced
            return
        target = Path(os.path.realpath(name))  # a symbolic link stays one
        # Hidden, and with another ending, so that nothing takes a leftover for a snapshot.
        temporary = target.with_name(f".{target.name[:40]}.{os.urandom(4).hex()}.tmp")
        temporary.touch(exist_ok=False)
        try:
            yield temporary
            with open(temporary, "rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            os.replace(temporary, target)
        finally:
            temporary.unlink(missing_ok=True)
        _sync_folder(target.parent)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise OSError(error.errno, f"could not write the file: {cause}", name) from error


def write_bytes(path: PathLike, pieces: Iterable[bytes | memoryview]) -> None:
    with atomic_write(path) as temporary, open(temporary, "wb") as file:
        file.writelines(pieces)


def _sync_folder(folder: Path) -> None:
    """Makes a rename outlast a power cut, on the systems that allow it."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
