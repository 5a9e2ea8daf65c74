"""The answers recorded from SSD's fork, and a small SSD to train."""

import functools
from pathlib import Path

import numpy as np

from pycaffe_lite.cli import convert_annoset
from tests.support import box_sets
from tests.support.small_nets import layer

SIDE = 32
AUGMENTED = (
    f"{box_sets.resizing(SIDE, SIDE, 'interp_mode: [LINEAR, AREA, NEAREST, CUBIC, LANCZOS4]')} "
    f"{box_sets.MEAN} scale: 0.01 mirror: true {box_sets.EXPANSION} {box_sets.CENTRES} "
    "distort_param { brightness_prob: 0.5 brightness_delta: 16 hue_prob: 0.5 hue_delta: 5 }"
)
PLAIN = f"{box_sets.resizing(SIDE, SIDE)} {box_sets.MEAN} scale: 0.01"


@functools.cache
def answers():
    with np.load(Path(__file__).parent.parent / "golden" / "ssd" / "answers.npz") as archive:
        return dict(archive)


def write_forks_database(name="set"):
    Path(f"{name}_db").mkdir()
    answers()[f"database {name}"].tofile(f"{name}_db/data.mdb")


def write_database(scenes, name="set", extension="png", flags="-encoded"):
    box_sets.write_set(scenes, name, extension)
    assert convert_annoset.main(box_sets.converter_flags(name, flags)) == 0


def convolution(bottom, top, outputs, stride=1, filler='type: "msra"'):
    settings = f"num_output: {outputs} kernel_size: 3 pad: 1 stride: {stride}"
    settings = f"convolution_param {{ {settings} weight_filler {{ {filler} }} }}"
    return layer("Convolution", bottom, top, settings)


def backbone():
    """From "data" to "map", which is an eighth of its size."""
    names = ["data", "conv1", "conv2", "map"]
    return "".join(
        convolution(bottom, top, 16, stride=2) + layer("ReLU", top, top, name=f"{top}_relu")
        for bottom, top in zip(names, names[1:])  # noqa: RUF007
    )


def heads():
    text = backbone()
    for name in ("loc", "conf"):  # three priors, with four offsets and four classes each
        text += convolution("map", f"{name}_map", 12, filler='type: "gaussian" std: 0.01')
        text += layer(
            "Permute", f"{name}_map", f"{name}_last", "permute_param { order: [0, 2, 3] }"
        )
        text += layer("Flatten", f"{name}_last", name)
    priors = "min_size: 16 aspect_ratio: 2 variance: [0.1, 0.1, 0.2, 0.2]"
    return text + layer("PriorBox", "map data", "priors", f"prior_box_param {{ {priors} }}")


def training_net(batch=8):
    loss = "multibox_loss_param { num_classes: 4 code_type: CENTER_SIZE }"
    source = box_sets.source_text(AUGMENTED, box_sets.SSD_SAMPLERS, batch, data="shuffle: true")
    return source + heads() + layer("MultiBoxLoss", "loc conf priors label", "loss", loss)


def detecting_layers():
    output = """detection_output_param { num_classes: 4 code_type: CENTER_SIZE keep_top_k: 20
                confidence_threshold: 0.05 nms_param { nms_threshold: 0.45 } }"""
    return (
        heads()
        + layer("Reshape", "conf", "rows", "reshape_param { shape { dim: [0, -1, 4] } }")
        + layer("Softmax", "rows", "scores", "softmax_param { axis: 2 }")
        + layer("DetectionOutput", "loc scores priors", "detection_out", output)
    )


def scoring_net(batch=5):
    settings = 'detection_evaluate_param { num_classes: 4 name_size_file: "set_sizes.txt" }'
    judge = layer("DetectionEvaluate", "detection_out label", "detection_eval", settings)
    return box_sets.source_text(PLAIN, batch=batch) + detecting_layers() + judge


def solver_text(more="", seed=1):
    return f"""train_net_param {{ {training_net()} }} test_net_param {{ {scoring_net()} }}
        type: "Adam" base_lr: 0.005 momentum: 0.9 lr_policy: "fixed" random_seed: {seed}
        test_iter: 3 test_initialization: false eval_type: "detection" ap_version: "11point" {more}
    """
