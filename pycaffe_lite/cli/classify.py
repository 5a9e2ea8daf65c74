"""Prints the likeliest classes of images, by an ImageNet ResNet-18 or by your own model.

On first use it fetches timm/resnet18.a1_in1k (47 MB) from Hugging Face, and converts it.
Your own model gets each image squeezed to its input's size, as BGR from 0 to 255, less -mean and
times -scale.

examples:
  caffe classify cat.jpg
  caffe classify *.jpg -model deploy.prototxt -weights net.caffemodel -mean 104,117,123 \\
      -labels synset_words.txt
"""

from __future__ import annotations

import argparse
import math
from pathlib import Path

import numpy as np

from pycaffe_lite.cli import options
from pycaffe_lite.cli.engine import add_engine, select_engine
from pycaffe_lite.cli.flags import FlagParser, UsageError, comma_list, positive
from pycaffe_lite.core import log
from pycaffe_lite.core.arrays import HostArray, Shape
from pycaffe_lite.core.errors import DataError, DefinitionError, FormatError, Where, printable
from pycaffe_lite.data.problems import missing
from pycaffe_lite.formats.blobs import read_blob
from pycaffe_lite.net import Net
from pycaffe_lite.pretrained import store
from pycaffe_lite.pretrained.inputs import Preparation


def make_parser() -> FlagParser:
    parser = FlagParser("caffe classify", __doc__)
    parser.add_argument("images", nargs="*", metavar="IMAGE", help="image files")
    parser.add_argument(
        "--top", type=positive, default=5, metavar="K", help="classes to print; default: 5"
    )
    add_source(parser)
    own = parser.add_argument_group("your own model")
    own.add_argument("--model", metavar="FILE", help="a deploy prototxt")
    own.add_argument("--weights", type=comma_list, metavar="A,B", help=".caffemodel files")
    own.add_argument("--labels", type=Path, metavar="FILE", help="the classes' names, one a line")
    own.add_argument(
        "--mean", metavar="FILE|B,G,R", help="a .binaryproto, a .npy, or a value for each channel"
    )
    own.add_argument("--scale", type=_finite, default=1.0, help="multiplies the input; default: 1")
    parser.add_switch("rgb", "the model and -mean have red first, not blue", group=own)
    options.add_device(parser)
    add_engine(parser)
    options.add_net(parser)
    return parser


def add_source(parser: FlagParser) -> None:
    parser.add_argument(
        "--pretrained",
        type=Path,
        metavar="FOLDER",
        help=f"read the ResNet-18's {store.TENSORS} there, instead of fetching it",
    )


def run(args: argparse.Namespace) -> None:
    _check_flags(args)
    options.select_device(args.gpu, args.precision)
    select_engine(args.engine)
    names = store.read_labels(args.labels) if args.labels else None
    if args.model:
        net = _load(Path(args.model), args.weights, args)
    else:
        with store.converted_model(args.pretrained) as folder:
            net = _load(folder / store.DEFINITION, args.weights or [folder / store.WEIGHTS], args)
        names = names if args.labels else store.class_names(args.pretrained)
    image, scores = _ends(net)
    shape, classes = net.blobs[image].shape[1:], net.blobs[scores].count
    if names is not None and len(names) != classes:
        raise DataError(
            Where(str(args.labels or args.pretrained or "")),
            f'there are {len(names)} labels, but "{printable(scores)}" has {classes} classes',
        )
    preparation = Preparation(shape, _mean(args.mean, shape), args.scale, args.rgb, not args.model)

    unread = 0
    for path in args.images:
        try:
            net.blobs[image].storage.store(preparation.read(path))
        except DataError as problem:
            log.error(str(problem))
            unread += 1
            continue
        values = net.forward()[scores].ravel()
        print(printable(path))
        for index in np.argsort(-values, kind="stable")[: args.top]:
            print(
                f"  {values[index]:.4f}  {printable(names[index]) if names else f'class {index}'}"
            )
    if unread:
        raise DataError(None, f"{unread} of {len(args.images)} images could not be read")


def _check_flags(args: argparse.Namespace) -> None:
    if not args.images:
        raise UsageError("name the images: caffe classify IMAGE...")
    if args.model and not args.weights:
        raise UsageError("name the model's weights: -weights FILE")
    if args.model and args.pretrained:
        raise UsageError("give -model or -pretrained, not both")
    if not args.model and (args.mean or args.rgb or args.scale != 1):
        raise UsageError("-mean, -scale and -rgb go with -model; the ResNet-18 needs none")
    if not any(Path(path).exists() for path in args.images):  # before anything is fetched
        raise missing("image", args.images[0])


def _load(model: Path, weights: list[Path], args: argparse.Namespace) -> Net:
    net = Net._build(*options.read_definition(model, "TEST", args))
    net._copy_from(weights)
    return net


def _ends(net: Net) -> tuple[str, str]:
    """The input, now for one image, and the last output that holds a score for each class."""
    shapes = {name: net.blobs[name].shape for name in net.inputs}
    if [len(shape) == 4 and shape[1] in (1, 3) for shape in shapes.values()] != [True]:
        raise DefinitionError(
            net._graph.where,
            f"a classifier has one input of shape (N, 1 or 3, H, W), and this net has {shapes}; "
            "use its deploy prototxt",
        )
    ((image, shape),) = shapes.items()
    net.blobs[image].reshape(1, *shape[1:])
    net.reshape()
    outputs = {name: blob.shape for name, blob in net.blobs.items() if name in net.outputs}
    scores = [name for name, shape in outputs.items() if shape[1:2] == (math.prod(shape),)]
    if not scores:
        raise DefinitionError(
            net._graph.where,
            f"a classifier has an output of shape (1, classes), and this net has {outputs}",
        )
    return image, scores[-1]


def _finite(text: str) -> float:
    if not math.isfinite(float(text)):
        raise argparse.ArgumentTypeError(f"{text} is not a finite number")
    return float(text)


def _mean(text: str | None, shape: Shape) -> HostArray:
    """A mean image of another size than the input gives each channel's mean."""
    text = text or "0"
    try:
        mean = np.array([float(word) for word in text.split(",")], np.float32)
    except ValueError:
        mean = _read_mean(text)
    mean = mean[0] if mean.ndim == 4 and len(mean) == 1 else mean
    if mean.ndim not in (1, 3) or len(mean) not in (1, shape[0]) or not np.isfinite(mean).all():
        raise UsageError(
            f"-mean has shape {mean.shape}; give a finite value or an image for each of the "
            f"input's {shape[0]} channel(s)"
        )
    return mean if mean.shape == shape else mean.reshape(len(mean), -1).mean(1)[:, None, None]


def _read_mean(path: str) -> HostArray:
    if not path.endswith(".npy"):
        blob = read_blob(path)
        return np.asarray(blob.data, np.float32).reshape(blob.shape)
    try:
        return np.array(np.load(path, mmap_mode="r"), np.float32)
    except (ValueError, TypeError, EOFError) as error:
        raise FormatError(Where(path), "it is not a NumPy file of numbers") from error
