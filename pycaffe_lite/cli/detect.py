"""Prints and draws the objects that a detector finds in images.

It takes the deploy net of an SSD, a YOLO or a Faster R-CNN. The net gets each image as BGR from 0
to 255, less -mean and times -scale, so give those that it was trained with. A box is xmin, ymin,
xmax and ymax in the image's pixels.

examples:
  caffe detect street.jpg -model deploy.prototxt -weights ssd.caffemodel -mean 104,117,123 \\
      -labels labelmap.prototxt -output boxes.jpg
  caffe detect photos -model MobileNetSSD_deploy.prototxt -weights MobileNetSSD.caffemodel \\
      -mean 127.5 -scale 0.007843 -json
"""

from __future__ import annotations

import argparse
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pycaffe_lite.cli import models, options
from pycaffe_lite.cli.classify import image_paths
from pycaffe_lite.cli.engine import add_engine, select_engine
from pycaffe_lite.cli.flags import FlagParser, UsageError, comma_list
from pycaffe_lite.cli.outputs import add_output, checked_output
from pycaffe_lite.core import log
from pycaffe_lite.core.arrays import HostArray
from pycaffe_lite.core.errors import DataError, printable
from pycaffe_lite.data.images import decode_image, encode_image, read_file
from pycaffe_lite.detection.finders import finder_for
from pycaffe_lite.detection.names import class_names
from pycaffe_lite.formats.files import write_bytes
from pycaffe_lite.net import Net

_ENDINGS = ("jpg", "jpeg", "png")


def make_parser() -> FlagParser:
    parser = FlagParser("caffe detect", __doc__)
    parser.add_argument("images", nargs="*", metavar="IMAGE", help="image files, or folders")
    parser.add_argument("--model", type=Path, metavar="FILE", help="a deploy prototxt")
    parser.add_argument("--weights", type=comma_list, metavar="A,B", help=".caffemodel files")
    parser.add_argument(
        "--labels", type=Path, metavar="FILE", help="a label map, or the classes' names, one a line"
    )
    parser.add_argument(
        "--threshold", type=_score, default=0.5, help="the lowest score to show; default: 0.5"
    )
    parser.add_switch("json", "print a JSON list, with an entry for each image")
    add_output(parser, "draw the boxes: in this .jpg or .png, or for several images in this folder")
    parser.add_argument("--font", metavar="FILE", help="a .ttf or .otf to draw the names in")
    models.add_preparation(parser, parser.add_argument_group("the net's input"))
    options.add_device(parser)
    add_engine(parser)
    options.add_net(parser)
    return parser


def _score(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)


def run(args: argparse.Namespace) -> None:
    if not (args.images and args.model and args.weights):
        raise UsageError("name the images and the net: IMAGE... -model FILE -weights FILE")
    paths = image_paths(args.images)
    pictures = _picture_paths(args, paths) if args.output else [None] * len(paths)
    options.select_device(args.gpu, args.precision)
    select_engine(args.engine)
    model = models.Model(args.model, list(map(Path, args.weights)), args.labels)
    net = Net._build(*options.read_definition(model.definition, "TEST", args))
    finder = finder_for(net)
    net._copy_from(model.weights)
    preparation = model.preparation({finder.input: net.blobs[finder.input].shape}, args)
    if not models.has_preparation(args):
        log.warning("the net gets pixels from 0 to 255; give its -mean and -scale, or -mean 0")
    names = class_names(args.labels, finder.labels)

    unread, entries = 0, []
    for path, picture in zip(paths, pictures):
        entry: dict[str, Any] = {"file": path}
        try:
            data, title = read_file(path), f"the image {path}"
            pixels = decode_image(data, "color" if preparation.shape[0] == 3 else "gray", title)
        except DataError as problem:
            log.error(entry.setdefault("error", str(problem)))
            unread += 1
        else:
            rows = finder.find(pixels, preparation, args.threshold)
            entry |= {"width": pixels.shape[1], "height": pixels.shape[0]}
            entry["objects"] = _objects(rows, names)
            if not args.json:
                print(printable(path), *map(_line, entry["objects"]), sep="\n")
            if picture:
                _draw(picture, data, rows, names, args.font)
        entries += [json.dumps(entry)] * args.json
    if args.json:
        print("[\n" + ",\n".join(entries) + "\n]")
    if unread:
        raise DataError(None, f"{unread} of {len(paths)} images could not be read")


def _objects(rows: HostArray, names: Mapping[int, str]) -> list[dict[str, Any]]:
    return [
        {
            "index": int(label),
            "label": names[int(label)],
            "score": score,
            "box": [round(edge, 2) for edge in box],
        }
        for label, score, *box in rows.tolist()
    ]


def _line(found: Mapping[str, Any]) -> str:
    box = " ".join(f"{edge:5.0f}" for edge in found["box"])
    return f"  {found['score']:.4f}  {box}  {printable(found['label'])}"


def _picture_paths(args: argparse.Namespace, images: list[str]) -> Sequence[Path | None]:
    """In a folder, each picture has its image's name. Images of one name get numbers."""
    if args.font:
        from PIL import ImageFont

        try:
            ImageFont.truetype(args.font)
        except OSError as error:
            raise UsageError(f"the font {args.font} cannot be read: {error}") from None
    output = Path(args.output)
    if not output.is_dir() and output.suffix:
        if len(images) > 1:
            raise UsageError(f"for {len(images)} images, -output is a folder and not a file")
        return [checked_output(output, images, _ENDINGS)]
    if output.resolve() in {Path(image).parent.resolve() for image in images}:
        raise UsageError(f"{output} holds the images themselves; name another folder")
    output.mkdir(parents=True, exist_ok=True)
    uses, paths = Counter[str](), []
    for image in map(Path, images):
        stem, is_kept = image.stem, image.suffix[1:].lower() in _ENDINGS
        while uses[stem.casefold()]:
            uses[image.stem.casefold()] += 1
            stem = f"{image.stem}_{uses[image.stem.casefold()]}"
        uses[stem.casefold()] = 1
        paths.append(output / (stem + (image.suffix if is_kept else ".jpg")))
    return paths


def _draw(path: Path, data: bytes, rows: HostArray, names: Mapping[int, str], font: str) -> None:
    from pycaffe_lite.pictures.boxes import draw_boxes

    drawn = draw_boxes(decode_image(data, "color"), rows, names, font)
    write_bytes(path, [encode_image(drawn, path.suffix[1:].lower())])
