"""Prints the likeliest classes of images, by an ImageNet ResNet or by your own model.

On first use it fetches timm/resnet18.a1_in1k (47 MB) from Hugging Face, and converts it.
Your own model gets each image squeezed to its input's size, as BGR from 0 to 255, less -mean and
times -scale.

examples:
  caffe classify cat.jpg
  caffe classify new_photos -model pets -json
  caffe classify *.jpg -model deploy.prototxt -weights net.caffemodel -mean 104,117,123 \\
      -labels synset_words.txt
"""

from __future__ import annotations

import argparse
import contextlib
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pycaffe_lite.cli import models, options
from pycaffe_lite.cli.engine import add_engine, select_engine
from pycaffe_lite.cli.flags import FlagParser, UsageError, comma_list, positive
from pycaffe_lite.core import log
from pycaffe_lite.core.arrays import HostArray
from pycaffe_lite.core.errors import DataError, DefinitionError, ShapeError, printable
from pycaffe_lite.data.problems import missing
from pycaffe_lite.layers.batch_norm import BatchNorm
from pycaffe_lite.net import Net
from pycaffe_lite.pretrained import resnet, store
from pycaffe_lite.pretrained.folders import ModelFolder
from pycaffe_lite.pretrained.inputs import Preparation
from pycaffe_lite.pretrained.photos import Skipped, find_images


def make_parser() -> FlagParser:
    parser = FlagParser("caffe classify", __doc__)
    parser.add_argument("images", nargs="*", metavar="IMAGE", help="image files, or folders")
    parser.add_argument(
        "--top", type=positive, default=5, metavar="K", help="classes to print; default: 5"
    )
    parser.add_switch("json", "print a JSON list, with an entry for each image")
    parser.add_argument(
        "--batch_size", type=positive, default=16, metavar="N", help="images a pass; default: 16"
    )
    models.add_source(parser)
    own = parser.add_argument_group("your own model")
    own.add_argument("--model", metavar="PATH", help="a fine-tuned folder, or a deploy prototxt")
    own.add_argument("--weights", type=comma_list, metavar="A,B", help=".caffemodel files")
    models.add_labels(own)
    models.add_preparation(parser, own)
    options.add_device(parser)
    add_engine(parser)
    options.add_net(parser)
    return parser


def run(args: argparse.Namespace) -> None:
    _check_flags(args)
    paths = image_paths(args.images)
    options.select_device(args.gpu, args.precision)
    select_engine(args.engine)
    with _opened(args) as model:
        net = Net._build(*options.read_definition(model.definition, "TEST", args))
        net._copy_from(model.weights)
    preparation = model.preparation({name: net.blobs[name].shape for name in net.inputs}, args)
    scores = _scores_blob(net)
    names = store.read_labels(model.labels) if model.labels else None
    if not (args.model or args.labels):
        names = store.class_names(args.pretrained)
    if names is not None:
        models.check_labels(names, model.labels or args.pretrained, scores, net.blobs[scores].count)

    unread, entries = 0, []
    for path, result in _results(net, scores, preparation, paths, args.batch_size):
        entry: dict[str, Any] = {"file": path}
        if isinstance(result, DataError):
            log.error(entry.setdefault("error", str(result)))
            unread += 1
        else:
            best = np.argsort(-result, kind="stable")[: args.top].tolist()
            ranked = [(i, names[i] if names else f"class {i}", float(result[i])) for i in best]
            entry["classes"] = [
                {"index": index, "label": name, "score": score if math.isfinite(score) else None}
                for index, name, score in ranked
            ]
            if not args.json:
                lines = (f"  {score:.4f}  {printable(name)}" for _, name, score in ranked)
                print(printable(path), *lines, sep="\n")
        entries += [json.dumps(entry)] * args.json
    if args.json:
        print("[\n" + ",\n".join(entries) + "\n]")
    if unread:
        raise DataError(None, f"{unread} of {len(paths)} images could not be read")


def _check_flags(args: argparse.Namespace) -> None:
    if not args.images:
        raise UsageError("name the images: caffe classify IMAGE...")
    if args.model and not args.weights and not Path(args.model).is_dir():
        raise UsageError("name the model's weights: -weights FILE")
    if args.model and args.pretrained:
        raise UsageError("give -model or -pretrained, not both")
    if not args.model and (args.mean or args.rgb or args.scale not in (None, 1)):
        raise UsageError("-mean, -scale and -rgb go with -model; the ImageNet ResNets need none")
    if not any(Path(path).exists() for path in args.images):  # before anything is fetched
        raise missing("image", args.images[0])


def image_paths(words: list[str]) -> list[str]:
    paths, skipped = list[str](), Skipped()
    for word in words:
        paths += map(str, find_images(Path(word), skipped)) if Path(word).is_dir() else [word]
    skipped.report()
    if not paths:
        raise DataError(None, f"there are no images in {printable(', '.join(words))}")
    return paths


@contextlib.contextmanager
def _opened(args: argparse.Namespace) -> Iterator[models.Model]:
    if args.model:
        yield models.chosen_model(Path(args.model), args)
        return
    arch = resnet.ARCHITECTURES[args.arch]
    with store.converted_model(arch, args.pretrained) as folder:
        weights = args.weights or [folder / arch.weights]
        original = ModelFolder(folder, is_fine_tuned=False)
        yield models.Model(folder / store.DEFINITION, weights, args.labels, original)


def _set_batch(net: Net, size: int) -> None:
    image = net.blobs[net.inputs[0]]
    image.reshape(size, *image.shape[1:])
    net.reshape()


def _scores_blob(net: Net) -> str:
    """The last output that holds a score for each class. It leaves the net at a batch of one."""
    _set_batch(net, 1)
    outputs = {name: blob.shape for name, blob in net.blobs.items() if name in net.outputs}
    scores = [name for name, shape in outputs.items() if shape[1:2] == (math.prod(shape),)]
    if not scores:
        raise DefinitionError(
            net._graph.where,
            f"a classifier has an output of shape (1, classes), and this net has {outputs}",
        )
    return scores[-1]


def _try_batch(net: Net, scores: str, size: int) -> int:
    """Sets the batch to `size`, or to 1 if the net would not keep several images apart."""
    layers = (node.layer for node in net._graph.nodes)
    if not any(isinstance(layer, BatchNorm) and not layer.use_global_stats for layer in layers):
        wanted = (size, *net.blobs[scores].shape[1:])
        with contextlib.suppress(ShapeError):
            _set_batch(net, size)
            if net.blobs[scores].shape == wanted:
                return size
    _set_batch(net, 1)
    return 1


def _results(
    net: Net, scores: str, preparation: Preparation, paths: list[str], most: int
) -> Iterator[tuple[str, HostArray | DataError]]:
    """All passes have one size, so that the net is planned once, and the least that serves."""
    size = _try_batch(net, scores, math.ceil(len(paths) / math.ceil(len(paths) / most)))
    for start in range(0, len(paths), size):
        some, batch = paths[start : start + size], np.zeros((size, *preparation.shape), np.float32)
        images = preparation.read_many(some)
        for row, image in zip(batch, images):
            row[...] = 0 if isinstance(image, DataError) else image
        net.blobs[net.inputs[0]].storage.store(batch)
        rows = net.forward()[scores].reshape(size, -1).copy()
        for path, image, row in zip(some, images, rows):
            yield path, image if isinstance(image, DataError) else row
