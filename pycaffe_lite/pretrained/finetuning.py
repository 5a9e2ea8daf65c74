"""Writes the lists, nets and solver that fine-tune the model on a folder of images."""

from __future__ import annotations

import math
import random
from collections.abc import Mapping
from pathlib import Path

from pycaffe_lite.core.errors import DataError, Where, warn
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.pretrained import resnet18
from pycaffe_lite.pretrained.store import LABELS, WEIGHTS, write_definition, write_lines

_ENDINGS = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
#: One image in so many of each class is held out for testing.
_HELD_OUT = 5
_BATCH, _EPOCHS, _LEAST_ITERATIONS = 16, 5, 60
#: A new name, so that the layer is learned afresh.
_HEAD = "fc_own"
#: The layers before this one keep their weights, which suits a few hundred images and is quick.
_FIRST_TRAINED = "res5a_branch1"
#: The new files go here, beside those of the original model.
SUBFOLDER = "finetune"


def find_images(root: Path) -> dict[str, list[str]]:
    """For each folder in `root`, the paths from `root` of the images anywhere inside it."""
    where = Where(str(root))
    advice = "give a folder with one folder of images for each class"
    if not root.is_dir():
        raise DataError(where, f"there is no such folder; {advice}")
    classes = {}
    for folder in sorted(root.iterdir()):
        if folder.is_dir() and not folder.name.startswith("."):
            found = (path.relative_to(root) for path in folder.rglob("*") if path.is_file())
            classes[folder.name] = sorted(path.as_posix() for path in found if _is_listable(path))
    if len(classes) < 2:
        raise DataError(where, f"it has {len(classes)} folder(s); {advice}, and at least two")
    for name, paths in classes.items():
        if len(paths) < 2:
            problem = f"it has {len(paths)} image(s); a class needs one to train and one to test on"
            raise DataError(Where(str(root / name)), problem)
    return classes


def _is_listable(path: Path) -> bool:
    if path.suffix.lower() not in _ENDINGS or any(part.startswith(".") for part in path.parts):
        return False
    if {"\n", "\r"} & set(str(path)):
        warn(Where(str(path)), "it is left out, as a list cannot hold a name with a line break")
        return False
    return True


def write_setup(model: Path, root: Path, classes: Mapping[str, list[str]]) -> Path:
    """`model` is the folder of the converted model. Returns the path of the solver."""
    folder = model.absolute() / SUBFOLDER
    folder.mkdir()
    lines: dict[str, list[str]] = {"TRAIN": [], "TEST": []}
    for label, paths in enumerate(classes.values()):
        for position, path in enumerate(random.Random(label).sample(paths, len(paths))):
            quoted = path.replace('"', '""')
            is_plain = path == path.strip() and not path.startswith('"')
            line = f"{path} {label}" if is_plain else f'"{quoted}" {label}'
            lines["TRAIN" if position % _HELD_OUT else "TEST"].append(line)
    # A batch that divides the test images, so that a test sees each of them once.
    tested = len(lines["TEST"])
    batches = {"TRAIN": _BATCH, "TEST": max(n for n in range(1, _BATCH + 1) if tested % n == 0)}

    net = pb.NetParameter(name="ResNet-18")
    for phase, entries in lines.items():
        source = folder / f"{phase.lower()}.txt"
        write_lines(source, sorted(entries))
        _add_images(net, phase, source, root.absolute(), batches[phase])
    _add_model(net, len(classes))
    write_definition(folder / "train_val.prototxt", net)
    write_definition(folder / "deploy.prototxt", resnet18.deploy_definition(len(classes), _HEAD))
    write_lines(folder / LABELS, list(classes))
    solver = _solver(folder, len(lines["TRAIN"]), tested // batches["TEST"])
    write_definition(folder / "solver.prototxt", solver)
    return model / SUBFOLDER / "solver.prototxt"


def _add_images(net: pb.NetParameter, phase: str, source: Path, root: Path, batch: int) -> None:
    layer = net.layer.add(name="data", type="ImageData", top=["data", "label"])
    layer.include.add(phase=phase)
    images = layer.image_data_param
    images.source, images.root_folder, images.batch_size = str(source), f"{root}/", batch
    images.new_height = images.new_width = resnet18.SIZE
    if phase == "TRAIN":
        images.shuffle = layer.transform_param.mirror = True


def _add_model(net: pb.NetParameter, classes: int) -> None:
    resnet18.ResNet18(net, classes, _HEAD)
    frozen = True
    for layer in net.layer:
        frozen &= layer.name != _FIRST_TRAINED
        if frozen:
            for _ in range({"Convolution": 1, "Scale": 2}.get(layer.type, 0)):
                layer.param.add(lr_mult=0, decay_mult=0)
    head = net.layer[-1]
    head.param.add(lr_mult=10)
    head.param.add(lr_mult=10, decay_mult=0)
    head.inner_product_param.weight_filler.MergeFrom(pb.FillerParameter(type="gaussian", std=0.01))
    scored = ["scores", "label"]
    net.layer.add(name="loss", type="SoftmaxWithLoss", bottom=scored, top=["loss"])
    accuracy = net.layer.add(name="accuracy", type="Accuracy", bottom=scored, top=["accuracy"])
    accuracy.include.add(phase="TEST")


def _solver(folder: Path, images: int, test_batches: int) -> pb.SolverParameter:
    interval = math.ceil(max(_EPOCHS * images / _BATCH, _LEAST_ITERATIONS) / 6)
    return pb.SolverParameter(
        net=str(folder / "train_val.prototxt"),
        weights=[str(folder.parent / WEIGHTS)],
        base_lr=0.001,
        lr_policy="poly",
        power=1,
        momentum=0.9,
        weight_decay=0.0001,
        max_iter=6 * interval,
        test_interval=2 * interval,
        test_iter=[test_batches],
        display=math.ceil(interval / 5),
        snapshot_prefix=str(folder / "own"),
    )
