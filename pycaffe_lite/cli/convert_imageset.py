"""convert_imageset: makes a database from a list of images."""

from __future__ import annotations

import argparse
import dataclasses
from collections.abc import Sequence

from pycaffe_lite.cli.converting import add_backend, add_image_options, image_options, reporting
from pycaffe_lite.cli.flags import FlagParser
from pycaffe_lite.cli.tool import run_tool
from pycaffe_lite.core import log
from pycaffe_lite.data.converters import convert_imageset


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
    add_image_options(parser)
    parser.add_switch("float_labels", "keep a label's fraction; several on a line always do")
    return run_tool(parser, _convert, argv)


def _convert(args: argparse.Namespace) -> None:
    options = dataclasses.replace(image_options(args), float_labels=args.float_labels)
    with reporting("Converting", 1000) as report:
        count = convert_imageset(args.root, args.list, args.db, args.backend, options, report)
    log.info(f"Processed {count} files.")


if __name__ == "__main__":
    raise SystemExit(main())
