"""convert_annoset: makes SSD's database from a list of images and their annotation files."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from pycaffe_lite.cli.converting import add_backend, add_image_options, image_options, reporting
from pycaffe_lite.cli.flags import FlagParser, UsageError
from pycaffe_lite.cli.tool import run_tool
from pycaffe_lite.core import log
from pycaffe_lite.data.detection.annotations import READERS
from pycaffe_lite.data.detection.converter import AnnotationOptions, convert_annoset
from pycaffe_lite.data.detection.lists import LabelMap


def main(argv: Sequence[str] | None = None) -> int:
    parser = FlagParser(
        "convert_annoset",
        "Makes a database for an AnnotatedData layer from images and the boxes drawn on them.\n"
        "Images that cannot be read are skipped, each with a warning.\n\n"
        "example:\n"
        "  convert_annoset -label_map_file labelmap.prototxt -encoded photos train.txt train_lmdb",
    )
    parser.add_argument("root", help="the folder where the list's paths start")
    parser.add_argument("list", help="a text file with an image and its annotation file a line")
    parser.add_argument("db", help="the database to create")
    parser.add_argument(
        "--anno_type",
        choices=("classification", "detection"),
        help="classification takes a label in place of each annotation file; it is the default "
        "if neither -label_type nor -label_map_file is given",
    )
    parser.add_argument("--label_type", choices=tuple(READERS), help="their format; default: xml")
    parser.add_argument("--label_map_file", metavar="FILE", help="the label of each class's name")
    parser.add_switch("check_label", "fail if the label map repeats a name")
    for name, help in (("min", "enlarge a shorter side"), ("max", "shrink a longer side")):
        parser.add_argument(f"--{name}_dim", type=int, default=0, metavar="N", help=f"{help} to N")
    parser.add_argument(
        "--drawn_on",
        choices=("upright", "stored"),
        help="how the labelling tool showed photos that EXIF data turns; needed only where the "
        "annotations do not tell",
    )
    add_backend(parser)
    add_image_options(parser)
    return run_tool(parser, _convert, argv)


def _convert(args: argparse.Namespace) -> None:
    label_type, labels = None, None
    if args.anno_type == "detection" or (
        not args.anno_type and (args.label_type or args.label_map_file)
    ):
        label_type = args.label_type or "xml"
        if args.label_map_file:
            labels = LabelMap(args.label_map_file, args.check_label)
        elif label_type != "txt":
            raise UsageError("name the label map: -label_map_file FILE")
    limits = max(args.min_dim, 0), max(args.max_dim, 0)
    annotation = AnnotationOptions(label_type, labels, *limits, args.drawn_on)
    with reporting("Converting", 1000) as report:
        count = convert_annoset(
            args.root, args.list, args.db, args.backend, image_options(args), annotation, report
        )
    log.info(f"Processed {count} files.")


if __name__ == "__main__":
    raise SystemExit(main())
