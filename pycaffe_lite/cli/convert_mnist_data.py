"""convert_mnist_data: makes a database from a pair of MNIST files."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from pycaffe_lite.cli.converting import add_backend, reporting
from pycaffe_lite.cli.flags import FlagParser
from pycaffe_lite.cli.tool import run_tool
from pycaffe_lite.core import log
from pycaffe_lite.data.converters import convert_mnist


def main(argv: Sequence[str] | None = None) -> int:
    parser = FlagParser(
        "convert_mnist_data", "Makes a database from files in MNIST's format, gzipped or not."
    )
    parser.add_argument("images", help="such as train-images-idx3-ubyte.gz")
    parser.add_argument("labels", help="such as train-labels-idx1-ubyte.gz")
    parser.add_argument("db", help="the database to create")
    add_backend(parser)
    return run_tool(parser, _convert, argv)


def _convert(args: argparse.Namespace) -> None:
    with reporting("Converting", 10_000) as report:
        count = convert_mnist(args.images, args.labels, args.db, args.backend, report)
    log.info(f"Processed {count} files.")


if __name__ == "__main__":
    raise SystemExit(main())
