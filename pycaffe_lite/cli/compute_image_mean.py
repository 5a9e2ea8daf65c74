"""compute_image_mean: works out the mean image of a database."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence

from pycaffe_lite.cli.converting import add_backend, reporting
from pycaffe_lite.cli.flags import FlagParser
from pycaffe_lite.cli.tool import run_tool
from pycaffe_lite.core import log
from pycaffe_lite.data.converters import compute_mean
from pycaffe_lite.data.problems import missing
from pycaffe_lite.formats.blobs import write_blob
from pycaffe_lite.formats.files import keep_other_kind


def main(argv: Sequence[str] | None = None) -> int:
    parser = FlagParser(
        "compute_image_mean",
        "Logs the mean of each channel of a database's images (for mean_value),\n"
        "and writes their mean image (for mean_file).",
    )
    parser.add_argument("db", help="an LMDB or a LevelDB of images of one size")
    parser.add_argument("output", nargs="?", help="the .binaryproto file to write")
    add_backend(parser, "not needed, since the database's files tell its kind")
    return run_tool(parser, _compute, argv)


def _compute(args: argparse.Namespace) -> None:
    folder = os.path.dirname(args.output or "")
    if folder and not os.path.isdir(folder):  # before the long part
        raise missing("folder", folder)
    keep_other_kind(args.output or "", ".binaryproto")
    with reporting("Averaging", 10_000) as report:
        mean, count = compute_mean(args.db, report)
    log.info(f"Processed {count} files.")
    if args.output:
        log.info(f"Write to {args.output}")
        write_blob(args.output, mean, legacy=True)
    log.info(f"Number of channels: {mean.shape[1]}")
    for channel, values in enumerate(mean[0]):
        log.info(f"mean_value channel [{channel}]: {values.mean(dtype=float):g}")


if __name__ == "__main__":
    raise SystemExit(main())
