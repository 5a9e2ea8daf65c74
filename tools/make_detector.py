"""Writes the nets and the solver of an SSD on an ImageNet ResNet. Copy it, and make it yours.

It runs in the folder that has labelmap.prototxt, train_lmdb, test_lmdb and test_sizes.txt:

    python make_detector.py imagenet/deploy.prototxt
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from google.protobuf import text_format

import caffe
from caffe import layers as L
from caffe.model_libs import ConvBNLayer, CreateAnnotatedDataLayer, CreateMultiBoxHead
from caffe.proto import caffe_pb2 as pb

#: The ResNet's blobs at an eighth and a sixteenth of the image's size.
MAPS = ["res3b", "res4b"]
#: The sizes of the priors on those maps and on one more, as shares of the image.
PRIOR_SIZES = [0.1, 0.25, 0.5, 0.9]
AUGMENTATION = {
    "mirror": True,
    "expand_param": {"prob": 0.5, "max_expand_ratio": 2},
    "emit_constraint": {"emit_type": pb.EmitConstraint.CENTER},
    "distort_param": {
        "brightness_prob": 0.5,
        "brightness_delta": 32,
        "saturation_prob": 0.5,
        "saturation_lower": 0.5,
        "saturation_upper": 1.5,
    },
}
CROP = {"min_scale": 0.5, "min_aspect_ratio": 0.5, "max_aspect_ratio": 2}
SAMPLERS = [{"max_sample": 1, "max_trials": 1}] + [
    {"sampler": CROP, "sample_constraint": {"min_object_coverage": least}, "max_sample": 1}
    for least in (0.7, 0.9)
]


def data_layer(part: str, size: int, batch: int) -> Any:
    n = caffe.NetSpec()
    if part == "deploy":
        n.data = L.Input(shape={"dim": [1, 3, size, size]})
        return n.to_proto()
    is_train, resizing = part == "train", {"resize_param": {"height": size, "width": size}}
    n.data, n.label = CreateAnnotatedDataLayer(
        f"{part}_lmdb",
        batch,
        train=is_train,
        transform_param=resizing | AUGMENTATION if is_train else resizing,
        batch_sampler=SAMPLERS if is_train else [],
    )
    return n.to_proto()


def head(part: str, size: int, classes: int) -> list[Any]:
    n, given = caffe.NetSpec(), ["data", "label", *MAPS]
    for name in given:  # these stand for the layers that come before
        n[name] = L.Input()
    ConvBNLayer(n, MAPS[-1], "extra", False, True, 256, 3, 1, 2)
    sizes = [share * size for share in PRIOR_SIZES]
    offsets, scores, priors = CreateMultiBoxHead(
        n,
        num_classes=classes,
        from_layers=[*MAPS, "extra"],
        normalizations=[10, 10, 10],
        use_batchnorm=False,
        min_sizes=sizes[:-1],
        max_sizes=sizes[1:],
        aspect_ratios=[[2]] * 3,
        prior_variance=[0.1, 0.1, 0.2, 0.2],
        kernel_size=3,
        pad=1,
    )
    shared = {"num_classes": classes, "code_type": pb.PriorBoxParameter.CENTER_SIZE}
    if part == "train":
        n.loss = L.MultiBoxLoss(offsets, scores, priors, n.label, **shared)
    else:
        n.rows = L.Reshape(scores, shape={"dim": [0, -1, classes]})
        n.prob = L.Softmax(n.rows, axis=2)
        limits = {"confidence_threshold": 0.01, "keep_top_k": 100}
        suppression = {"nms_threshold": 0.45, "top_k": 200}
        n.found = L.DetectionOutput(
            offsets, n.prob, priors, nms_param=suppression, **shared, **limits
        )
    if part == "test":
        n.detection_eval = L.DetectionEvaluate(
            n.found, n.label, num_classes=classes, name_size_file="test_sizes.txt"
        )
    return [layer for layer in n.to_proto().layer if layer.name not in given]


def backbone(path: Path) -> list[Any]:
    """It takes pixels from 0 to 255. It learns slowly, and its normalisations not at all."""
    layers = list(text_format.Parse(path.read_text("utf-8"), pb.NetParameter()).layer)
    for layer in layers:
        if layer.type == "Scale":
            layer.param.extend([pb.ParamSpec(lr_mult=0)] * 2)
        elif layer.type == "Convolution":
            layer.param.add(lr_mult=0.1)
    return layers[1 : max(i for i, layer in enumerate(layers) if MAPS[-1] in layer.top) + 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("resnet", type=Path, help="the deploy.prototxt of `caffe pretrained`")
    parser.add_argument("--size", type=int, default=320, help="of the net's input; default: 320")
    parser.add_argument("--batch", type=int, default=16, help="default: 16")
    parser.add_argument("--steps", type=int, default=3000, help="default: 3000")
    args = parser.parse_args()
    label_map = text_format.Parse(Path("labelmap.prototxt").read_text("utf-8-sig"), pb.LabelMap())
    classes = max(item.label for item in label_map.item) + 1
    for part in "train", "test", "deploy":
        net = data_layer(part, args.size, args.batch if part == "train" else 1)
        net.layer.extend(backbone(args.resnet) + head(part, args.size, classes))
        Path(f"{part}.prototxt").write_text(str(net))
    solver = pb.SolverParameter(
        train_net="train.prototxt",
        test_net=["test.prototxt"],
        test_iter=[len(Path("test_sizes.txt").read_bytes().splitlines())],
        test_interval=max(args.steps // 3, 1),
        test_initialization=False,
        eval_type="detection",
        ap_version="11point",
        show_per_class_result=True,
        type="Adam",
        base_lr=0.001,
        momentum=0.9,
        lr_policy="poly",
        power=1,
        max_iter=args.steps,
        display=50,
        snapshot=max(args.steps // 3, 1),
        snapshot_prefix="snapshots/ssd",
        random_seed=1,
    )
    Path("solver.prototxt").write_text(str(solver))


if __name__ == "__main__":
    main()
