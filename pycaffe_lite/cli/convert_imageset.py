"""convert_imageset: makes a database from a list of images."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from pycaffe_lite.cli.converting import add_backend, reporting
from pycaffe_lite.cli.flags import FlagParser
from pycaffe_lite.cli.tool import run_tool
from pycaffe_lite.core import log
from pycaffe_lite.data.converters import ImageOptions, convert_imageset


def main(argv: Sequence[str] | None = None) -> int:
    parser = FlagParser(
        "convert_imageset",
        "Makes a database for a Data layer from a list of images and their labels.\n"
        "Images that cannot be read are skipped, each with a warning.",
    )
    parser.add_argument("root", help="the folder where the list's paths start")
    parser.add_argument("list", help="a text file with a path and a label on each line")
    parser.add_argument("db", help="the database to create")
    add_backend(parser)
    parser.add_switch("gray", "store one grey channel instead of blue, green and red")
    parser.add_switch("shuffle", "store the images in a random order")
    parser.add_argument("--resize_height", type=int, default=0, metavar="H", help="new height")
    parser.add_argument("--resize_width", type=int, default=0, metavar="W", help="new width")
    parser.add_switch("check_size", "fail unless all the images have one size")
    parser.add_switch("float_labels", "keep a label's fraction; several on a line always do")
    parser.add_switch("encoded", "store image files instead of pixels")
    parser.add_argument("--encode_type", metavar="EXT", help="store files of this format: png, jpg")
    return run_tool(parser, _convert, argv)


def _convert(args: argparse.Namespace) -> None:
    size = (args.resize_height, args.resize_width)
    if min(size) <= 0 < max(size):
        log.warning("the images keep their size, since resizing needs both a height and a width")
    options = ImageOptions(
        gray=args.gray,
        size=size if min(size) > 0 else None,
        encoding=args.encode_type or ("" if args.encoded else None),
        shuffle=args.shuffle,
        check_size=args.check_size,
        float_labels=args.float_labels,
    )
    with reporting("Converting", 1000) as report:
        count = convert_imageset(args.root, args.list, args.db, args.backend, options, report)
    log.info(f"Processed {count} files.")


if __name__ == "__main__":
    raise SystemExit(main())
