"""convert_cifar_data: makes the two databases of CIFAR-10."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from pycaffe_lite.cli.converting import reporting
from pycaffe_lite.cli.flags import FlagParser
from pycaffe_lite.cli.tool import run_tool
from pycaffe_lite.core import log
from pycaffe_lite.data.converters import convert_cifar
from pycaffe_lite.data.databases import BACKENDS


def main(argv: Sequence[str] | None = None) -> int:
    parser = FlagParser(
        "convert_cifar_data",
        "Makes cifar10_train_DB_TYPE and cifar10_test_DB_TYPE from CIFAR-10's binary version.",
    )
    parser.add_argument("in_dir", help="holds data_batch_1.bin to 5, and test_batch.bin")
    parser.add_argument("out_dir", help="where to create the two databases")
    parser.add_argument("db_type", choices=BACKENDS, help="the kind of database")
    return run_tool(parser, _convert, argv)


def _convert(args: argparse.Namespace) -> None:
    with reporting("Converting", 10_000) as report:
        count = convert_cifar(args.in_dir, args.out_dir, args.db_type, report)
    log.info(f"Processed {count} files.")


if __name__ == "__main__":
    raise SystemExit(main())
