"""Reads a LevelDB through plyvel, without touching its folder."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pycaffe_lite.data.records import Record
from pycaffe_lite.errors import DataError, printable


def import_plyvel(path: str) -> Any:
    try:
        import plyvel
    except ImportError as error:
        raise DataError(
            None,
            f"the LevelDB {printable(path)} needs the package plyvel; "
            'install it with: pip install "pycaffe-lite[leveldb]"',
        ) from error
    return plyvel


class LevelDbFolder:
    """LevelDB has no read-only mode: opening locks a folder and rewrites some of its files.

    So each reader opens a temporary folder of its own, which links to the user's files.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._plyvel = import_plyvel(path)
        with ExitStack() as stack:
            shadow = stack.enter_context(tempfile.TemporaryDirectory(prefix="pycaffe-lite-"))
            _shadow(Path(path).absolute(), Path(shadow))
            try:
                # LevelDB maps the tables that it has open, and 74 is the fewest that it accepts.
                self._db = self._plyvel.DB(shadow, paranoid_checks=True, max_open_files=74)
            except self._plyvel.Error as error:
                raise self._damaged(error) from error
            stack.callback(self._db.close)
            self._opened = stack.pop_all()

    def count(self) -> None:
        return None

    def __iter__(self) -> Iterator[Record]:
        try:
            for key, value in self._db.iterator(verify_checksums=True, fill_cache=False):
                yield Record(key, value)
        except self._plyvel.Error as error:
            raise self._damaged(error) from error

    def check_unchanged(self) -> None:
        """A writer never changes a table; it only adds and removes them."""

    def close(self) -> None:
        self._opened.close()

    def _damaged(self, error: Exception) -> DataError:
        problem = f"the database {self.path} is damaged ({error}); copy or convert it again"
        return DataError(None, printable(problem))


def _shadow(folder: Path, shadow: Path) -> None:
    """Links the files that LevelDB only ever reads, and copies those that it might write.

    It numbers its files in the order that it makes them, and new ones follow the oldest log.
    """
    files = list(folder.iterdir())
    logs = [int(file.stem) for file in files if file.suffix == ".log" and file.stem.isdecimal()]
    oldest_log = min(logs, default=float("inf"))
    for file in files:
        if file.stem.isdecimal() and file.suffix in (".log", ".ldb", ".sst"):
            if file.suffix == ".log" or int(file.stem) < oldest_log:
                _link(file, shadow / file.name)
            else:
                shutil.copyfile(file, shadow / file.name)
        elif file.name == "CURRENT" or file.name.startswith("MANIFEST-"):
            shutil.copyfile(file, shadow / file.name)


def _link(file: Path, link: Path) -> None:
    try:
        link.symlink_to(file)
    except OSError:  # Windows keeps links for administrators
        shutil.copyfile(file, link)
