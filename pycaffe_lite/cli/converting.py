"""What the commands that make databases have in common."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from pycaffe_lite.cli.flags import FlagParser
from pycaffe_lite.cli.progress import progress
from pycaffe_lite.core import log
from pycaffe_lite.data.converters import Progress
from pycaffe_lite.data.databases import BACKENDS


def add_backend(parser: FlagParser, help: str = "the kind of database (default: lmdb)") -> None:
    parser.add_argument("--backend", choices=BACKENDS, default="lmdb", help=help)


@contextlib.contextmanager
def reporting(label: str, every: int) -> Iterator[Progress]:
    """A bar in a terminal, and elsewhere Caffe's line for `every` so many records."""
    with progress(label, None) as bar:

        def report(done: int, total: int | None) -> None:
            bar.move_to(done, total)
            if done % every == 0 and done != total:
                log.routine(f"Processed {done} files.")

        yield report
