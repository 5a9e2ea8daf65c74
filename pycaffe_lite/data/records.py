"""The records of a database, and reading them round and round in key order."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, Protocol

from pycaffe_lite.core.errors import DataError, printable
from pycaffe_lite.data.decoders import path_of

#: Reading past this many bytes costs less than another call.
_LONGEST_GAP = 32 << 10
#: The system takes up to 1,024 in one call.
_MOST_BUFFERS = 1000


class SharedFile:
    """A file that several threads read at once, each at its own offset and without the GIL.

    Unlike a memory map it adds nothing to the process's memory, and a file that is cut short
    while open gives an error instead of a SIGBUS.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._file = open(path, "rb", buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        self.size = os.fstat(self._file.fileno()).st_size

    def read(self, offset: int, size: int) -> bytearray:
        self._check(offset + size <= self.size)
        buffer = bytearray(size)
        self.read_into(offset, size, [buffer])
        return buffer

    def read_into(self, offset: int, size: int, buffers: Sequence[Any]) -> None:
        """Spreads the `size` bytes at `offset` over `buffers`, which hold exactly that many."""
        self._check(offset + size <= self.size)
        if hasattr(os, "preadv"):
            count = os.preadv(self._file.fileno(), buffers, offset)
        else:  # Windows
            with self._lock:
                self._file.seek(offset)
                count = sum(self._file.readinto(buffer) for buffer in buffers)
        self._check(count == size)

    def close(self) -> None:
        self._file.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """For a decoding process, which opens this very file, whatever is at its path by now."""
        return _opened, (path_of(self._file.fileno()),)

    def _check(self, whole: bool) -> None:
        if not whole:
            raise DataError(
                None, f"{printable(self.path)} is cut short or damaged; copy or convert it again"
            )


@functools.cache
def _opened(path: str) -> SharedFile:
    return SharedFile(path)


class Extent(NamedTuple):
    """A value that is still on disk, so that it can be read straight to where it is needed."""

    file: SharedFile
    offset: int
    size: int


def read_values(values: Sequence[bytes | Extent], targets: Sequence[Sequence[Any]]) -> None:
    """Spreads each value over its target's buffers, which together are exactly as long.

    Values that follow each other in a file take one call, since each call hands over the GIL.
    """
    #: A file, where to start and to stop reading it, and the buffers that take those bytes.
    runs: list[list[Any]] = []
    gap = memoryview(bytearray(_LONGEST_GAP))
    for value, buffers in zip(values, targets):
        if not isinstance(value, Extent):
            start = 0
            for buffer in buffers:
                buffer[:] = memoryview(value)[start : (start := start + len(buffer))]
            continue
        file, start, size = value
        last_file, _, last_stop, taken = runs[-1] if runs else (None, 0, 0, [])
        if file is last_file and 0 <= start - last_stop <= len(gap) and len(taken) < _MOST_BUFFERS:
            runs[-1][2] = start + size
            taken += gap[: start - last_stop], *buffers
        else:
            runs.append([file, start, start + size, list(buffers)])
    for file, start, stop, buffers in runs:
        file.read_into(start, stop - start, buffers)


class Record(NamedTuple):
    key: bytes
    stored: bytes | Extent

    def value(self) -> bytes:
        if isinstance(self.stored, Extent):
            return bytes(self.stored.file.read(self.stored.offset, self.stored.size))
        return self.stored


class Database(Protocol):
    """A database that is open for reading. One thread at a time may use it."""

    path: str

    def __iter__(self) -> Iterator[Record]:
        """The records in key order."""

    def count(self) -> int | None:
        """The number of records, or None if only reading them all would tell."""

    def check_unchanged(self) -> None:
        """Raises if a writer may have overwritten what was read so far."""

    def close(self) -> None: ...


def record_name(database: Database, record: Record) -> str:
    key = record.key.decode(errors="backslashreplace")
    return printable(f'record "{key}" of {database.path}')


def empty_error(database: Database) -> DataError:
    return DataError(
        None, f"the database {printable(database.path)} has no records; convert the data again"
    )


class Cursor:
    """Reads a database as an endless stream: position p holds record p mod count."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._count = database.count()
        self._records = iter(database)
        #: The index of the record that `_records` gives next.
        self._index: int | None = 0

    def read(self, start: int, count: int) -> list[Record]:
        records: list[Record] = []
        while len(records) < count:
            position = start + len(records)
            wanted = position % self._count if self._count else position
            index, self._index = self._index, None  # stays unknown if reading fails
            if index is None or index > wanted:
                self._records, index = iter(self._database), 0
            index += sum(1 for _ in islice(self._records, wanted - index))
            more = list(islice(self._records, count - len(records)))
            records += more
            self._index = index + len(more)
            if len(records) < count:
                self._count = self._index
                if not self._count:
                    raise empty_error(self._database)
        return records
