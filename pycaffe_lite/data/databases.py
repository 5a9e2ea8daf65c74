"""Opens and creates LMDB and LevelDB databases."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from pycaffe_lite.core.errors import DataError, printable, suggestion
from pycaffe_lite.data.leveldb_folder import LevelDbFolder, import_plyvel
from pycaffe_lite.data.lmdb_file import LmdbFile
from pycaffe_lite.data.problems import missing
from pycaffe_lite.data.records import Database
from pycaffe_lite.formats.scratch import scratch_folder
from pycaffe_lite.formats.strings import local_path

BACKENDS = ("lmdb", "leveldb")
_COMMIT_BYTES = 32 << 20
_FIRST_MAP_BYTES = 1 << 20


def open_database(source: str | os.PathLike[str]) -> Database:
    """Opens an LMDB or a LevelDB, whichever is there. Nothing is written to it."""
    path = local_path(os.fspath(source))
    if not os.path.exists(path):
        raise missing("database", path)
    if os.path.isfile(path):
        return LmdbFile(path, path)
    if os.path.isfile(data_file := os.path.join(path, "data.mdb")):
        return LmdbFile(path, data_file)
    if os.path.isfile(os.path.join(path, "CURRENT")):
        return LevelDbFolder(path)
    raise DataError(
        None,
        f"{printable(os.path.abspath(path))} is not a database: it has neither LMDB's data.mdb "
        "nor LevelDB's CURRENT; make one with convert_imageset",
    )


def read_records(source: str | os.PathLike[str]) -> Iterator[tuple[bytes, bytes]]:
    """Each key and value of a database, in key order."""
    with closing(open_database(source)) as database:
        for record in database:
            yield record.key, record.value()
        database.check_unchanged()


class Writer:
    """Collects records, and commits them a few megabytes at a time."""

    def __init__(self) -> None:
        self.count = 0
        self._pending: list[tuple[bytes, bytes]] = []
        self._pending_bytes = 0

    def put(self, key: str | bytes, value: bytes) -> None:
        key = key.encode(errors="surrogateescape") if isinstance(key, str) else key
        self._pending.append((key, value))
        self._pending_bytes += len(key) + len(value)
        self.count += 1
        if self._pending_bytes >= _COMMIT_BYTES:
            self.flush()

    def flush(self) -> None:
        self._commit(self._pending)
        self._pending, self._pending_bytes = [], 0

    def close(self) -> None:
        raise NotImplementedError

    def _commit(self, records: list[tuple[bytes, bytes]]) -> None:
        raise NotImplementedError


class _LmdbWriter(Writer):
    def __init__(self, folder: str, name: str) -> None:
        import lmdb

        super().__init__()
        self._name = name
        self._map_bytes = _FIRST_MAP_BYTES
        try:
            # Nobody else sees the folder. LMDB would map a lock file, and on a full disk that
            # ends the process with SIGBUS.
            self._env = lmdb.open(os.fsencode(folder), map_size=self._map_bytes, lock=False)
        except lmdb.Error as error:
            raise _cannot_write(name, error) from error

    def close(self) -> None:
        self._env.close()

    def _commit(self, records: list[tuple[bytes, bytes]]) -> None:
        import lmdb

        for key, _ in records:
            if not 0 < len(key) <= (limit := self._env.max_key_size()):
                raise DataError(None, f"LMDB takes keys of 1 to {limit} bytes, unlike {key!r}")
        while True:
            try:
                with self._env.begin(write=True) as transaction:
                    transaction.cursor().putmulti(records)
                return
            except lmdb.MapFullError:
                self._map_bytes = 2 * max(self._map_bytes, self._pending_bytes)
                self._env.set_mapsize(self._map_bytes)
            except lmdb.Error as error:
                raise _cannot_write(self._name, error) from error


class _LevelDbWriter(Writer):
    def __init__(self, folder: str, name: str) -> None:
        super().__init__()
        self._name = name
        self._plyvel = import_plyvel(name)
        try:
            self._db = self._plyvel.DB(
                os.fsencode(folder), create_if_missing=True, block_size=1 << 16
            )
        except self._plyvel.Error as error:
            raise _cannot_write(name, error) from error

    def close(self) -> None:
        self._db.close()

    def _commit(self, records: list[tuple[bytes, bytes]]) -> None:
        try:
            with self._db.write_batch(sync=True) as batch:
                for key, value in records:
                    batch.put(key, value)
        except self._plyvel.Error as error:
            raise _cannot_write(self._name, error) from error


def _cannot_write(name: str, error: object) -> OSError:
    return OSError(printable(f"cannot write the database {name}: {error}"))


def check_backend(backend: str) -> None:
    if backend not in BACKENDS:
        raise DataError(
            None,
            f'the backend must be lmdb or leveldb, not "{printable(backend)}"'
            + suggestion(backend, BACKENDS),
        )


@contextmanager
def create_database(path: str | os.PathLike[str], backend: str = "lmdb") -> Iterator[Writer]:
    """Gives a writer. The database appears at `path` when the block ends, whole or not at all."""
    check_backend(backend)
    target = Path(path)
    if os.path.lexists(target) and not (target.is_dir() and not any(target.iterdir())):
        raise DataError(
            None,
            f"{printable(str(target.absolute()))} already exists; "
            "to replace it, delete it first, or else choose another name",
        )
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    writer_class = _LmdbWriter if backend == "lmdb" else _LevelDbWriter
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(scratch_folder(target.parent))
        except OSError as error:
            raise _cannot_write(os.fspath(path), error.strerror) from error
        with closing(writer_class(str(folder), os.fspath(path))) as writer:
            yield writer
            writer.flush()
        os.replace(folder, target)


def write_database(
    path: str | os.PathLike[str],
    records: Iterable[tuple[str | bytes, bytes]],
    backend: str = "lmdb",
) -> int:
    """Writes keys and values to a new database, and returns how many there were."""
    with create_database(path, backend) as writer:
        for key, value in records:
            writer.put(key, value)
    return writer.count
