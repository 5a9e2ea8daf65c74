"""Log lines in glog's format, which the tools around Caffe parse.

    I1225 04:07:37.560352  5849 solver.py:218] Iteration 500, lr = 0.00964069

They go to stderr, and for a command also to a file. glog's `GLOG_*` variables are read at each
line, so they may be set after the import. Of several ranks, all but the first log only errors.
"""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, TextIO

from pycaffe_lite.core.errors import printable
from pycaffe_lite.core.ranks import solver_count, solver_rank

INFO, WARNING, ERROR = 0, 1, 2
_TERMINAL_LABELS = ("", "warning: ", "error: ")


@dataclass
class _Settings:
    #: glog's options by name. They win over the variables of the same names.
    options: dict[str, str] = field(default_factory=dict)
    #: True while a command runs.
    command: bool = False
    #: True if a person is reading: lines lose their prefix, and routine ones are left out.
    terminal: bool = False
    file: TextIO | None = None
    #: As in glog, the file is made by its first line: `<folder>/<stem>`, until then.
    file_to_open: Path | None = None
    #: Prints a line in place of stderr, while a progress bar is there.
    console: Callable[[str], None] | None = None


_settings = _Settings()


def info(text: str) -> None:
    _write(INFO, text)


def said(text: str) -> None:
    """A script's own INFO line, which any rank may write."""
    _write(INFO, text, any_rank=True)


def routine(text: str) -> None:
    """An INFO line for which a command shows a progress bar instead, in a terminal."""
    _write(INFO, text, for_terminal=False)


def detail(text: str) -> None:
    """An INFO line that only a command's log holds, so that the Python API stays quiet."""
    if _settings.command:
        _write(INFO, text, for_terminal=False)


def warning(text: str) -> None:
    _write(WARNING, text)


def error(text: str) -> None:
    _write(ERROR, text)


def configure(min_level: int | None = None, to_stderr: bool | None = None) -> None:
    """Drops lines below `min_level`. Without `to_stderr`, stderr gets only errors."""
    if min_level is not None:
        _settings.options["minloglevel"] = str(int(min_level))
    if to_stderr is not None:
        _settings.options["stderrthreshold"] = str(INFO if to_stderr else ERROR)


def on_terminal() -> bool:
    """Whether a command is running for a person who has not silenced it."""
    return _settings.terminal and _number("minloglevel") <= INFO and not solver_rank()


@contextlib.contextmanager
def command(options: dict[str, str], file_stem: str | None = None) -> Iterator[None]:
    """Logs as a command does. `options` are glog's flags; `file_stem` asks for a log file."""
    global _settings
    before = _settings
    _settings = replace(
        before, options=before.options | options, command=True, terminal=sys.stderr.isatty()
    )
    try:
        if file_stem and not _number("logtostderr"):
            folder = Path(_option("log_dir") or tempfile.gettempdir())
            _settings.file_to_open = folder.absolute() / file_stem
        yield
    finally:
        if _settings.file is not None:
            with contextlib.suppress(OSError):
                _settings.file.close()
        _settings = before


class Handover(NamedTuple):
    """Lets the processes that a command starts log as it does, and to its file."""

    options: dict[str, str]
    path: str | None

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        with command(self.options):
            if self.path:
                with contextlib.suppress(OSError):
                    _settings.file = _append_to(self.path)
            yield


def handover() -> Handover:
    file = _file()
    return Handover(_settings.options, file.name if file else None)


@contextlib.contextmanager
def console(print_line: Callable[[str], None]) -> Iterator[None]:
    """Sends the lines meant for stderr to `print_line`."""
    before, _settings.console = _settings.console, print_line
    try:
        yield
    finally:
        _settings.console = before


def _option(name: str) -> str:
    return _settings.options.get(name, os.environ.get(f"GLOG_{name}", ""))


def _number(name: str) -> int:
    """An option as a number. As in glog, a word that starts with t or y is 1, and any other 0."""
    value = _option(name).strip().lower()
    return int(value) if value.isdecimal() else int(value.startswith(("t", "y")))


def _file() -> TextIO | None:
    if wanted := _settings.file_to_open:
        _settings.file_to_open = None
        _settings.file = _open_file(wanted.parent, wanted.name)
    return _settings.file


def _append_to(path: str | Path) -> TextIO:
    return open(path, "a", encoding="utf-8", buffering=1)


def _open_file(folder: Path, stem: str) -> TextIO | None:
    """Creates `<stem>.<host>.<user>.log.INFO.<time>.<pid>`, and the link `<stem>.INFO` to it."""
    import platform

    user = os.environ.get("USER") or os.environ.get("USERNAME") or "invalid-user"
    stamp = f"{datetime.now():%Y%m%d-%H%M%S}.{os.getpid()}"
    path = folder / f"{stem}.{platform.node()}.{user}.log.INFO.{stamp}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            # The temporary folder is shared, so never write through a name that is already there.
            path.touch(exist_ok=False)
        except FileExistsError:
            handle, name = tempfile.mkstemp(prefix=f"{path.name}.", dir=folder)
            os.close(handle)
            path = Path(name)
        file = _append_to(path)
    except OSError as problem:
        warning(f"cannot create a log file in {folder}: {problem.strerror}")
        return None
    if solver_rank():
        return file
    link = folder / f"{stem}.INFO"
    with contextlib.suppress(OSError):  # another user's link, or a system without links
        if link.is_symlink():
            link.unlink()
        link.symlink_to(path.name)
    return file


def _write(level: int, text: str, for_terminal: bool = True, any_rank: bool = False) -> None:
    if level < _number("minloglevel") or (solver_rank() and level < ERROR and not any_rank):
        return
    if level == ERROR and solver_count() > 1:
        text = f"rank {solver_rank()}: {text}"
    caller = sys._getframe(2)
    prefix = (
        f"{'IWE'[level]}{datetime.now():%m%d %H:%M:%S.%f} {threading.get_native_id():5d} "
        f"{os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno}] "
    )
    # Parsers need the prefix on every line. Tabs stay, because `caffe time` prints them.
    lines = ["\t".join(map(printable, line.split("\t"))) for line in text.split("\n")]
    record = "\n".join(prefix + line for line in lines)
    if file := _file():
        with contextlib.suppress(OSError):
            file.write(record + "\n")
    if level < _number("stderrthreshold") and not (
        _settings.command or _number("logtostderr") or _number("alsologtostderr")
    ):
        return
    if _settings.terminal:
        if not for_terminal:
            return
        record = _TERMINAL_LABELS[level] + "\n".join(lines)
    # A closed pipe or terminal must not end a training run.
    with contextlib.suppress(OSError):
        if _settings.console is not None:
            _settings.console(record)
        elif sys.stderr is not None:
            sys.stderr.write(record + "\n")
            sys.stderr.flush()
