"""Lists of images and of HDF5 files, in the forms that editors and spreadsheets save them."""

from __future__ import annotations

import csv
import functools
import os
import re
import unicodedata
from array import array
from collections.abc import Callable, Iterator

from pycaffe_lite.core.errors import DataError, Where, printable, warn
from pycaffe_lite.data.problems import missing
from pycaffe_lite.formats.files import MAX_LIST_BYTES, read_bytes
from pycaffe_lite.formats.strings import legible, local_path, own_bytes
from pycaffe_lite.formats.text import decode_text

#: With the no-break space, in UTF-8 and in Windows-1252.
_SEPARATORS = " \t\u00a0\udca0,;"
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
#: Room for a title and a header row.
_MAX_HEADER_LINES = 5
#: How a header row names the two columns that count.
_PATH_COLUMN = re.compile(r"((image|img|file)[ _]?)?(path|file|name|filename)|image|img", re.I)
_LABEL_COLUMN = re.compile(r"(label|class|target)([ _]?(id|index))?", re.I)


def read_list(path: str, what: str) -> str:
    """The text of the list file that the field `path` names; see `decode_text`."""
    path = local_path(path)
    if not os.path.exists(path):
        raise missing(what, path)
    if os.path.isdir(path):
        raise DataError(None, f"the {what} {printable(path)} is a folder; it must be a text file")
    text = decode_text(read_bytes(path, MAX_LIST_BYTES))
    if "\n\0" in text[:4096]:
        problem = f"the {what} is not text, or is UTF-16 without its mark; save it as UTF-8"
        raise DataError(Where(path), problem)
    return text


def _lines(path: str, what: str) -> Iterator[tuple[int, str]]:
    """The numbered lines that hold more than separators."""
    for number, line in enumerate(read_list(path, what).split("\n"), 1):
        if line := line.lstrip("\ufeff").strip().rstrip(_SEPARATORS):  # lists get joined
            yield number, line


def _unquote(field: str) -> str:
    if len(field) >= 2 and field[0] == field[-1] == '"':
        return field[1:-1].replace('""', '"')
    return field


def find_file(root: str, name: str) -> str | None:
    """The file that `root + name` means, or None.

    Failing the name's own bytes, it tries a slash between the two, Windows' backslashes, and the
    other ways to spell accents, which differ between systems and look the same.
    """
    own = own_bytes(name)
    if os.path.isfile(root + own):
        return root + own
    names = [own, own.replace("\\", "/")]
    if not name.isascii():
        name = legible(name).strip()
        names += [name, name.replace("\\", "/")]
        names += [unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]
        names += [os.fsdecode(name.encode(code, "replace")) for code in ("utf-8", "cp1252")]
    paths = (path for each in names for path in (root + each, os.path.join(root, each)))
    return next(filter(os.path.isfile, paths), None)


def _split_label(line: str) -> tuple[str, str]:
    """What stands before the last separator, and what stands after it."""
    cut = max(map(line.rfind, _SEPARATORS))
    return _unquote(line[: cut + 1].rstrip(_SEPARATORS)), _unquote(line[cut + 1 :])


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a stray control character
        return []
    return [cell.strip() for cell in cells]


def _named_columns(header: str) -> Callable[[str], tuple[str, str]] | None:
    """How to split the rows below, if this is a header of other columns than just path, label."""
    for delimiter in "\t;,":
        names = _cells(header, delimiter)
        paths = [i for i, name in enumerate(names) if _PATH_COLUMN.fullmatch(name)]
        labels = [i for i, name in enumerate(names) if _LABEL_COLUMN.fullmatch(name)]
        if len(paths) == len(labels) == 1 and (paths, labels, len(names)) != ([0], [1], 2):
            return functools.partial(_split_columns, delimiter, paths[0], labels[0], len(names))
    return None


def _split_columns(delimiter: str, path: int, label: int, count: int, line: str) -> tuple[str, str]:
    """A row with too many cells has a delimiter in one, so it cannot be told which is which."""
    cells = _cells(line, delimiter)
    return (cells[path], cells[label]) if max(path, label) < len(cells) <= count else ("", "")


class ImageList:
    """Lines of `path label`. The label is the last field, so a path may hold spaces or commas.

    Under a header row that names those two columns, they may stand in any order, among others.
    """

    def __init__(self, source: str, root: str = "") -> None:
        self.source = source
        self.root = local_path(root)
        self.names: list[str] = []
        self.labels = array("i")
        self._lines = array("i")
        self._parse()
        if not self.names:
            raise DataError(Where(source), "the list is empty; give `path label` on each line")

    def __len__(self) -> int:
        return len(self.names)

    def place(self, index: int) -> str:
        return str(Where(self.source, self._lines[index]))

    def path(self, index: int) -> str:
        """The image's file. Raises if there is none."""
        name = self.names[index]
        if path := find_file(self.root, name):
            return path
        start = name
        for _ in range(name.count(" ") + name.count("\t") + name.count(",") + name.count(";")):
            start = _split_label(start)[0]
            if start and find_file(self.root, start):
                rest = printable(name[len(start) :].strip(_SEPARATORS))
                raise DataError(
                    None,
                    f'"{rest}" follows the image {printable(start)}; after its path a line takes '
                    "one label, a whole number (HDF5Data takes several)",
                )
        joined = os.path.isdir(self.root) and not os.path.isabs(name)
        raise missing("image", os.path.join(self.root, name) if joined else self.root + name)

    def absent(self) -> list[int]:
        """The entries whose files are missing, at the cost of one listing of each folder."""

        @functools.cache
        def listing(folder: str) -> frozenset[str]:
            try:
                return frozenset(os.listdir(folder or os.curdir))
            except (OSError, ValueError):
                return frozenset()

        paths = (os.path.split(self.root + name) for name in self.names)
        return [
            index
            for index, (folder, file) in enumerate(paths)
            if file not in listing(folder) and not find_file(self.root, self.names[index])
        ]

    def _parse(self) -> None:
        unlabelled: list[tuple[int, str]] = []
        fractions: list[tuple[int, str]] = []
        split: Callable[[str], tuple[str, str]] = _split_label
        for number, line in _lines(self.source, "image list"):
            name, label = split(line)
            if line[0] == "#" and not (find_file(self.root, name) or find_file(self.root, line)):
                continue
            if not name or not _NUMBER.fullmatch(label):
                if self.names or split is not _split_label:
                    raise self._no_label(number, line)
                if len(unlabelled) < _MAX_HEADER_LINES:
                    split = _named_columns(line) or split
                unlabelled.append((number, line))
                continue
            if not abs(value := float(label)) < 2**31:
                raise DataError(Where(self.source, number), f"the label {label} is too large")
            if not value.is_integer():
                fractions.append((number, label))
            self._add(name, int(value), number)
        if self.names:
            self._check_header(unlabelled)
        elif unlabelled:
            self._add_unlabelled(unlabelled)
        if fractions:
            number, label = fractions[0]
            warn(
                Where(self.source, number),
                f"the label {label} is cut to {int(float(label))}, as in Caffe "
                f"({len(fractions)} in all have a fraction); HDF5Data keeps fractions",
            )

    def _add(self, name: str, label: int, line: int) -> None:
        if not name.isascii() and (shown := legible(name)) != name:
            # A name, and so a record's key, keeps stray bytes only if its file has them too.
            found = find_file(self.root, name) or ""
            name = name if legible(found) != found else shown.strip()
        self.names.append(name)
        self.labels.append(label)
        self._lines.append(line)

    def _add_unlabelled(self, lines: list[tuple[int, str]]) -> None:
        number, line = lines[0]
        if not find_file(self.root, _unquote(line)):
            raise DataError(
                Where(self.source, number),
                printable(f'no line ends in a number, and "{self.root}{line[:200]}" is no file; ')
                + "each line takes a path, then a whole number, and no other column, "
                'unless a header row calls these two "path" and "label"',
            )
        warn(Where(self.source), "no line ends in a number, so every label is 0")
        for number, line in lines:
            self._add(_unquote(line), 0, number)

    def _check_header(self, lines: list[tuple[int, str]]) -> None:
        """The lines above the first label are a header, unless they look like images."""
        suffix = os.path.splitext(self.names[0])[1].lower()
        for count, (number, line) in enumerate(lines, 1):
            if (
                count > _MAX_HEADER_LINES
                or (suffix and suffix in line.lower())
                or any(find_file(self.root, x) for x in (_unquote(line), _split_label(line)[0]))
            ):
                raise self._no_label(number, line)

    def _no_label(self, number: int, line: str) -> DataError:
        return DataError(
            Where(self.source, number),
            f'"{printable(legible(line[:200]))}" is not a path and a label; '
            "give each line a path and a whole number, as the other lines do",
        )


def read_file_list(source: str) -> list[tuple[str, Where]]:
    """The files that an HDF5 list names, each with its line.

    Caffe splits at any white space. So do we, unless the whole line names a file.
    """
    files = []
    for number, line in _lines(source, "list of HDF5 files"):
        where = Where(source, number)
        if whole := find_file("", _unquote(line)):
            files.append((whole, where))
        elif line[0] != "#":
            paths = {word: find_file("", _unquote(word)) for word in line.split()}
            for word in line.split():
                if not (path := paths[word]):
                    absent = word if any(paths.values()) else _unquote(line)
                    raise DataError(where, missing("HDF5 file", absent).problem)
                files.append((path, where))
    if not files:
        raise DataError(Where(source), "the list is empty; give an HDF5 file on each line")
    return files
