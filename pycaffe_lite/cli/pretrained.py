"""Writes the ImageNet ResNet-18 as Caffe files, and can set it up for fine-tuning.

With -images, which names a folder that has one folder of images for each class, it also writes
lists, nets and a solver for those classes.

examples:
  caffe pretrained -output resnet18
  caffe pretrained -output resnet18 -images photos
  caffe train resnet18/finetune/solver.prototxt
"""

from __future__ import annotations

import argparse
import shlex
import shutil
from pathlib import Path

from pycaffe_lite.cli.classify import add_source
from pycaffe_lite.cli.flags import FlagParser, UsageError
from pycaffe_lite.core import log
from pycaffe_lite.core.errors import printable
from pycaffe_lite.formats.files import atomic_write
from pycaffe_lite.pretrained import finetuning, store


def make_parser() -> FlagParser:
    parser = FlagParser("caffe pretrained", __doc__)
    parser.add_argument("--output", "--o", type=Path, metavar="FOLDER", help="a new folder")
    parser.add_argument("--images", type=Path, metavar="FOLDER", help="images to fine-tune on")
    add_source(parser)
    return parser


def run(args: argparse.Namespace) -> None:
    output: Path | None = args.output
    if output is None:
        raise UsageError("name the folder to write: -output FOLDER")
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise UsageError(f"{output} exists already; name a new or empty folder")
    if args.images:
        _check_paths(output, args.images)
    classes = finetuning.find_images(args.images) if args.images else None
    with store.converted_model(args.pretrained) as converted:
        names = store.class_names(args.pretrained)
        output.mkdir(parents=True, exist_ok=True)
        for name in (store.DEFINITION, store.WEIGHTS):
            with atomic_write(output / name) as temporary:
                shutil.copyfile(converted / name, temporary)
    if names:
        store.write_lines(output / store.LABELS, names)
    log.info(printable(f"Wrote {store.DEFINITION} and {store.WEIGHTS} in {output}"))
    if classes:
        solver = finetuning.write_setup(output, args.images, classes)
        log.info(f"Found {sum(map(len, classes.values()))} images of {len(classes)} classes.")
        log.info(printable(f"To fine-tune on them: caffe train {shlex.quote(str(solver))}"))


def _check_paths(output: Path, images: Path) -> None:
    """They go into the prototxts, whose strings are UTF-8 and whose `weights` splits at commas."""
    try:
        f"{output.absolute()}{images.absolute()}".encode()
    except UnicodeEncodeError:
        raise UsageError("a prototxt can name only folders whose paths are UTF-8 text") from None
    if "," in str(output.absolute()):
        raise UsageError(f"a solver cannot name weights in {output.absolute()}, for its comma")
