"""Lists of images and of HDF5 files, in the forms that editors and spreadsheets save them."""

from __future__ import annotations

import csv
import functools
import itertools
import math
import os
import re
import unicodedata
from array import array
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from pycaffe_lite.core.errors import DataError, Where, printable, warn
from pycaffe_lite.data.problems import missing
from pycaffe_lite.formats.files import MAX_LIST_BYTES, read_bytes
from pycaffe_lite.formats.strings import legible, local_path, own_bytes
from pycaffe_lite.formats.text import decode_text

#: With the no-break space, in UTF-8 and in Windows-1252.
_SEPARATORS = " \t\u00a0\udca0,;"
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
#: Room for a title and a header row.
MAX_HEADER_LINES = 5
#: How a header row names the two columns that count.
_PATH_COLUMN = re.compile(r"((image|img|file)[ _]?)?(path|file|name|filename)|image|img", re.I)
_LABEL_COLUMN = re.compile(r"(label|class|target)([ _]?(id|index))?", re.I)
_MAP_COLUMN = re.compile(r"(label(s|[ _]?map)?|mask|annotation|gt)([ _]?(path|file|name))?", re.I)
_GAP = re.compile(f"[{_SEPARATORS}]+")
#: A path that may have swallowed a field: more follows its file's ending, or it ends in a number.
_OVERLONG = re.compile(rf"""\.\w{{2,5}}"?[{_SEPARATORS}]|[{_SEPARATORS}][-+.\d"]+$""")
#: So many lines are searched for an image that exists, whose line tells how many labels each has.
_PROBED_LINES = 50
#: No path has more separators.
_MOST_GAPS = 64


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


def list_lines(path: str, what: str) -> Iterator[tuple[int, str]]:
    """The numbered lines that hold more than separators."""
    for number, line in enumerate(read_list(path, what).split("\n"), 1):
        if line := line.lstrip("\ufeff").strip().rstrip(_SEPARATORS):  # lists get joined
            yield number, line


def _unquote(field: str) -> str:
    if len(field) >= 2 and field[0] == field[-1] == '"':
        return field[1:-1].replace('""', '"')
    return field


def find_file(root: str, name: str, exists: Callable[[str], bool] = os.path.isfile) -> str | None:
    """The file that `root + name` means, or None.

    Failing the name's own bytes, it tries a slash between the two, Windows' backslashes, and the
    other ways to spell accents, which differ between systems and look the same.
    """
    own = own_bytes(name)
    if exists(root + own):
        return root + own
    names = [own, own.replace("\\", "/")]
    if not name.isascii():
        name = legible(name).strip()
        names += [name, name.replace("\\", "/")]
        names += [unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]
        names += [os.fsdecode(name.encode(code, "replace")) for code in ("utf-8", "cp1252")]
    paths = (path for each in names for path in (root + each, os.path.join(root, each)))
    return next(filter(exists, paths), None)


def _split_label(line: str) -> tuple[str, str]:
    """What stands before the last separator, and what stands after it."""
    cut = max(map(line.rfind, _SEPARATORS))
    return _unquote(line[: cut + 1].rstrip(_SEPARATORS)), _unquote(line[cut + 1 :])


def split_numbers(line: str, most: int) -> Iterator[tuple[str, list[str]]]:
    """What stands before the last 1, 2, ... fields, and those, for as long as they are numbers."""
    numbers: list[str] = []
    for gap in reversed(list(_GAP.finditer(line))):
        field = _unquote(line[gap.end() :])
        if len(numbers) == most or not _NUMBER.fullmatch(field):
            return
        line = line[: gap.start()]
        numbers.insert(0, field)
        yield _unquote(line), numbers


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a stray control character
        return []
    return [cell.strip() for cell in cells]


def _named_columns(
    header: str, label_column: re.Pattern[str] = _LABEL_COLUMN
) -> Callable[[str], tuple[str, str]] | None:
    """How to split the rows below, if this is a header of other columns than just path, label."""
    for delimiter in "\t;,":
        names = _cells(header, delimiter)
        paths = [i for i, name in enumerate(names) if _PATH_COLUMN.fullmatch(name)]
        labels = [i for i, name in enumerate(names) if label_column.fullmatch(name)]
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
    A line may also end in several numbers, if all have as many.
    """

    def __init__(self, source: str, root: str = "", float_labels: bool = False) -> None:
        self.source = source
        self.root = local_path(root)
        self.names: list[str] = []
        #: The numbers in each label, or 0 for a class. They follow each other in `labels`.
        self.label_size = int(float_labels)
        self.labels: array[Any] = array("i")
        self._lines = array("i")
        self._parse()
        if not self.names:
            raise DataError(Where(source), "the list is empty; give `path label` on each line")

    def __len__(self) -> int:
        return len(self.names)

    def label(self, index: int) -> Any:
        """A class, or an array of `label_size` numbers."""
        size = self.label_size
        return self.labels[index * size : (index + 1) * size] if size else self.labels[index]

    def place(self, index: int) -> str:
        return str(Where(self.source, self._lines[index]))

    def path(self, index: int) -> str:
        """The image's file. Raises if there is none."""
        name = self.names[index]
        return find_file(self.root, name) or _raise_missing(self.root, name)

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
        lines = list_lines(self.source, "image list")
        head = list(itertools.islice(lines, _PROBED_LINES))
        self.label_size = self._count_labels(head) or self.label_size
        if self.label_size:
            self.labels = array("f")
        for number, line in itertools.chain(head, lines):
            name, label = split(line)
            if line[0] == "#" and self._is_comment(line, name):
                continue
            if not name or not _NUMBER.fullmatch(label):
                if self.names or split is not _split_label:
                    raise self._no_label(number, line)
                if len(unlabelled) < MAX_HEADER_LINES:
                    split = _named_columns(line) or split
                unlabelled.append((number, line))
                continue
            if self.label_size:
                fields = (
                    self._split_vector(number, line) if self.label_size > 1 else (name, [label])
                )
                self._add_numbers(*fields, number)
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
                f"({len(fractions)} in all have a fraction); float_labels keeps fractions",
            )

    def _is_comment(self, line: str, name: str) -> bool:
        """Unless a file's name starts with #."""
        starts = (start for start, _ in split_numbers(line, self.label_size))
        return not any(find_file(self.root, each) for each in (name, line, *starts))

    def _count_labels(self, head: list[tuple[int, str]]) -> int:
        """How many numbers follow the first image that exists, if several do; else 0."""
        for _, line in head:
            if _named_columns(line):
                return 0
            for name, numbers in split_numbers(line, len(line)):
                if find_file(self.root, name):
                    return len(numbers) if len(numbers) > 1 else 0
        return 0

    def _split_vector(self, number: int, line: str) -> tuple[str, list[str]]:
        where, size = Where(self.source, number), self.label_size
        *_, (name, numbers) = split_numbers(line, size)
        if len(numbers) < size:
            raise DataError(
                where,
                f'"{printable(legible(line[:200]))}" ends in {len(numbers)} number(s), and another '
                f"line in {size}; give all as many, and pad a shorter text with its blank",
            )
        marks = {"".join(re.findall("[,;]", gap)) for gap in _GAP.findall(line)[-size:]}
        if len(marks) > 1 or len(marks.pop()) > 1:
            raise DataError(
                where,
                f'the fields of "{printable(legible(line[:200]))}" are not all separated alike; '
                "use one separator, leave no field empty, and write fractions as 0.5, not 0,5",
            )
        return name, numbers

    def _add_numbers(self, name: str, numbers: list[str], line: int) -> None:
        values = array("f", map(float, numbers))
        if not all(map(math.isfinite, values)):
            raise DataError(Where(self.source, line), "a label is too large for a float")
        self.labels += values[:-1]
        self._add(name, values[-1], line)

    def _add(self, name: str, label: float, line: int) -> None:
        if not name.isascii() and (shown := legible(name)) != name:
            # A name, and so a record's key, keeps stray bytes only if its file has them too.
            found = find_file(self.root, name) or ""
            name = name if legible(found) != found else shown.strip()
        if _OVERLONG.search(name) and not find_file(self.root, name):
            self._check_surplus(name, line)
        self.names.append(name)
        self.labels.append(label)
        self._lines.append(line)

    def _check_surplus(self, name: str, line: int) -> None:
        """Raises if the name, which is no file, is an image and then more fields."""
        for gap in itertools.islice(_GAP.finditer(name), _MOST_GAPS):
            if find_file(self.root, start := _unquote(name[: gap.start()])):
                raise DataError(
                    Where(self.source, line),
                    f'"{printable(name[gap.end() :][:200])}" follows the image {printable(start)}; '
                    "after its path a line takes only numbers, and as many as the other lines "
                    f"have ({self.label_size or 1})",
                )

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
                count > MAX_HEADER_LINES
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


class PairList:
    """Lines of `image other`, where the second is another image, a class or, if not wanted, absent.

    A path may hold spaces or commas, and there may be a header. Under one that names the two
    columns, they may stand in any order, among others.
    """

    def __init__(self, source: str, root: str, has_second: bool = True) -> None:
        self.source, self.root = source, local_path(root)
        self.has_second = has_second
        self._split_named: Callable[[str], tuple[str, str]] | None = None
        lines = [
            (number, line)
            for number, line in list_lines(source, "image list")
            if line[0] != "#" or self._names(line)[2]
        ]
        head = lines[: min(MAX_HEADER_LINES, len(lines) - 1)]
        header = list(itertools.takewhile(self._is_header, head))
        for _, line in header:
            self._split_named = _named_columns(line, _MAP_COLUMN) or self._split_named
        self._lines = lines[len(header) :]
        if not self._lines:
            raise DataError(Where(source), "the list is empty; give an image on each line")

    def __len__(self) -> int:
        return len(self._lines)

    def place(self, index: int) -> str:
        return str(Where(self.source, self._lines[index][0]))

    def __getitem__(self, index: int) -> tuple[str, str]:
        """The first image's file, and the second field as it stands."""
        first, second, _ = self._names(self._lines[index][1])
        if not first:
            raise DataError(None, "the line lacks its image, or has other columns than the header")
        path = self.path(first)
        if self.has_second and not second:
            raise DataError(None, "the line has only an image; give its labels after it")
        return path, second

    def path(self, name: str) -> str:
        """Raises if there is no such file."""
        return find_file(self.root, name) or _raise_missing(self.root, name)

    def _names(self, line: str) -> tuple[str, str, bool]:
        """The two fields, and whether the first is a file."""
        if self._split_named:
            first, second = self._split_named(line)
            return first, second, bool(find_file(self.root, first))
        cuts = [(line[: gap.start()], line[gap.end() :]) for gap in _GAP.finditer(line)]
        pairs = [(_unquote(first), _unquote(second)) for first, second in (*cuts, (line, ""))]
        found = next((pair for pair in pairs if find_file(self.root, pair[0])), None)
        return (*(found or pairs[0]), found is not None)

    def _is_header(self, entry: tuple[int, str]) -> bool:
        return not (self._names(entry[1])[2] or re.search(r"[/\\]|\.[A-Za-z]{3,4}\b", entry[1]))


def _raise_missing(root: str, name: str) -> NoReturn:
    joined = os.path.isdir(root) and not os.path.isabs(name)
    raise missing("image", os.path.join(root, name) if joined else root + name)


def read_numbers(source: str, what: str) -> list[float]:
    """Those of a text file, which has them in a row or in a column."""
    numbers = []
    for number, line in list_lines(source, what):
        for word in _GAP.split(line):
            if not _NUMBER.fullmatch(word):
                raise DataError(Where(source, number), f'"{printable(word[:40])}" is not a number')
            numbers.append(float(word))
    return numbers


def read_first_words(source: str, what: str) -> list[str]:
    return [_unquote(line.split()[0]) for _, line in list_lines(source, what)]


def read_file_list(source: str) -> list[tuple[str, Where]]:
    """The files that an HDF5 list names, each with its line.

    Caffe splits at any white space. So do we, unless the whole line names a file.
    """
    files = []
    for number, line in list_lines(source, "list of HDF5 files"):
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
