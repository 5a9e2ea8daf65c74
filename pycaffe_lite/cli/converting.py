"""What the commands that make databases have in common."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Iterator

from pycaffe_lite.cli.flags import FlagParser
from pycaffe_lite.cli.progress import progress
from pycaffe_lite.core import log
from pycaffe_lite.data.converters import ImageOptions, Progress
from pycaffe_lite.data.databases import BACKENDS


def add_backend(parser: FlagParser, help: str = "the kind of database (default: lmdb)") -> None:
    parser.add_argument("--backend", choices=BACKENDS, default="lmdb", help=help)


def add_image_options(parser: FlagParser) -> None:
    parser.add_switch("gray", "store one grey channel instead of blue, green and red")
    parser.add_switch("shuffle", "store the images in a random order")
    parser.add_argument("--resize_height", type=int, default=0, metavar="H", help="new height")
    parser.add_argument("--resize_width", type=int, default=0, metavar="W", help="new width")
    parser.add_switch("check_size", "fail unless all the images have one size")
    parser.add_switch("encoded", "store image files instead of pixels")
    parser.add_argument("--encode_type", metavar="EXT", help="store files of this format: png, jpg")


def image_options(args: argparse.Namespace) -> ImageOptions:
    size = (args.resize_height, args.resize_width)
    if min(size) <= 0 < max(size):
        log.warning("the images keep their size, since resizing needs both a height and a width")
    return ImageOptions(
        gray=args.gray,
        size=size if min(size) > 0 else None,
        encoding=args.encode_type or ("" if args.encoded else None),
        shuffle=args.shuffle,
        check_size=args.check_size,
    )


@contextlib.contextmanager
def reporting(label: str, every: int) -> Iterator[Progress]:
    """A bar in a terminal, and elsewhere Caffe's line for `every` so many records."""
    with progress(label, None) as bar:

        def report(done: int, total: int | None) -> None:
            bar.move_to(done, total)
            if done % every == 0 and done != total:
                log.routine(f"Processed {done} files.")

        yield report
