"""Layers of the two YOLO forks with their inputs, and one procedure that runs them in any Caffe."""

from pathlib import Path

import numpy as np

#: 12800 images, in batches of 4.
WARM_UP_PASSES = 3200
ANCHORS = "biases: [0.7, 0.9, 1, 2.5, 2.5, 1.2, 2.4, 2.6, 3.5, 4]"
PIXELS = (
    "biases: [20, 30, 40, 22, 30, 70, 70, 35, 55, 60, 50, 110, 90, 60, 90, 95, 130, 70, 120, 125]"
)
_REGION = f"num: 5 num_class: 4 side: 5 thresh: 0.5 {ANCHORS}"
_V3 = f"num: 5 num_class: 4 side: 5 thresh: 0.5 {PIXELS}"
_FOUND = "num_classes: 4 num_box: 5 confidence_threshold: 0.3 nms_threshold: 0.4"
_SCALES = "object_scale: 5 class_scale: 2 noobject_scale: 0.7 coord_scale: 1.5"


def _layer(kind, block, settings, bottoms, top="y"):
    names = "".join(f' bottom: "{name}"' for name in bottoms.split())
    return (
        f'layer {{ name: "{top}" type: "{kind}"{names} top: "{top}" {block} {{ {settings} }} }}\n'
    )


def _region(settings):
    return _layer("RegionLoss", "region_loss_param", f"{_REGION} {settings}", "x label")


def _v3(settings):
    return _layer("Yolov3", "yolov3_param", f"{_V3} {settings}", "x label")


def _v2_output(top):
    settings = f"{_FOUND} side: 5 {ANCHORS}"
    return _layer("DetectionOutput", "detection_output_param", settings, "x", top)


#: By fork and name. The "late" cases are recorded just after the warm-up.
CASES = {
    "mobilenet-yolo": {
        "region": _region(""),
        "region late": _region(f"rescore: 0 {_SCALES}"),
        "region by prediction": _region("bias_match: 0"),
        "v3 small": _v3("mask: [0, 1, 2, 3, 4]"),
        "v3 large": _v3(f"mask: [5, 6, 7, 8, 9] {_SCALES}"),
        "v3 logistic": _v3(
            f"mask: [1, 2, 4, 6, 9] anchors_scale: 24 use_logic_gradient: true {_SCALES}"
        ),
        "output": _layer(
            "YoloDetectionOutput", "yolo_detection_output_param", f"{_FOUND} {ANCHORS}", "x"
        ),
        "output of two": _layer(
            "YoloDetectionOutput", "yolo_detection_output_param", f"{_FOUND} {ANCHORS}", "x fine"
        ),
        "v3 output": _layer(
            "Yolov3DetectionOutput",
            "yolov3_detection_output_param",
            f"{_FOUND} {PIXELS} mask: [5, 6, 7, 8, 9, 0, 1, 2, 3, 4] anchors_scale: [32, 16]",
            "x fine",
        ),
    },
    "yolov2": {
        "region": _region(""),
        "region late": _region(_SCALES),
        "region by prediction": _region("bias_match: 0"),
        "output": _v2_output("y"),
        "verdicts": _v2_output("found")
        + _layer(
            "DetectionEvaluate",
            "detection_evaluate_param",
            "num_classes: 4 overlap_threshold: 0.2",
            "found label",
        ),
        "reorg": _layer("Reorg", "reorg_param", "stride: 2", "deep"),
    },
}


def inputs(fork, shares_cells=True):
    """Two maps for 5 anchors and 4 classes, and a label of the fork's length."""
    rng, images = np.random.RandomState(0), 4
    label = np.zeros((images, 30 if fork == "yolov2" else 300, 5))
    for rows, count in zip(label, (3, 9, 1, 25)):
        rows[:count, 0] = rng.randint(4, size=count)
        cells = np.divmod(rng.choice(25, count, replace=shares_cells), 5)
        rows[:count, 1:3] = (np.transpose(cells) + rng.uniform(0.1, 0.9, (count, 2))) / 5
        rows[:count, 3:] = rng.uniform(0.1, 0.8, (count, 2))
    maps = {"x": (45, 5, 5), "fine": (45, 6, 6), "deep": (8, 4, 6)}
    drawn = {name: rng.normal(size=(images, *shape)) for name, shape in maps.items()}
    return dict(drawn, label=label.reshape(images, -1))


def run(caffe, fork, name, age=None):
    """The top, and for a loss the map's gradient.

    `age(net)` may skip some of the warm-up, and returns how many passes are left to run.
    """
    # The fork's Yolov3 pushes a box away from the class of a second object. Darknet and we do not.
    text, given = CASES[fork][name], inputs(fork, shares_cells="v3" not in name)
    has_gradient = name.startswith(("region", "v3")) and "Output" not in text
    if "Output" in text:  # the forks take one image at a time
        given = {blob: values[3:] for blob, values in given.items()}
        given["label"] = given["label"].reshape(1, 1, -1, 5)
    given = {blob: values for blob, values in given.items() if f'"{blob}"' in text}
    head = "".join(
        f'input: "{k}" input_shape {{ dim: {list(v.shape)} }}\n' for k, v in given.items()
    )
    Path("net.prototxt").write_text("force_backward: true\n" * has_gradient + head + text)
    net = caffe.Net("net.prototxt", caffe.TRAIN)
    for _ in range(1 if "late" not in name else age(net) if age else WARM_UP_PASSES + 1):
        top = net.forward(**given)["y"].copy()
    if not has_gradient:
        return [top]
    net.backward()
    return [top, net.blobs["x"].diff.copy()]
