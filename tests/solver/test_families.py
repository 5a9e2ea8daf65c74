"""A small net of each family of forks trains from files, and resumes exactly."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffe
from tests.support.data_inputs import write_hdf5
from tests.support.small_nets import layer

FILLER = 'weight_filler { type: "xavier" }'
ITEMS, SIDE = 12, 8


@pytest.fixture(autouse=True)
def _files():
    """Noisy images with a bright bar in one of three places, which is also their class."""
    rng = np.random.default_rng(0)
    lines = {name: [] for name in ("classes", "maps", "edges", "places", "texts")}
    for item in range(ITEMS):
        kind, bar = item % 3, np.zeros((SIDE, SIDE), np.uint8)
        bar[:, 3 * kind : 3 * kind + 2] = 1
        for name, pixels in (
            ("image", 200 * bar + rng.integers(50, size=bar.shape)),
            ("map", bar),
            ("edge", 255 * bar),
        ):
            Image.fromarray(np.uint8(pixels)).save(f"{name}{item}.png")
        labels = kind, f"map{item}.png", f"edge{item}.png", f"{kind / 2} {-kind}", f"{kind + 1} 1 0"
        for name, label in zip(lines, labels):
            lines[name].append(f"image{item}.png {label}\n")
    for name, text in lines.items():
        Path(f"{name}.txt").write_text("".join(text))
    frames = np.float32(rng.normal(size=(ITEMS, 4, SIDE, SIDE)))
    moves = np.arange(ITEMS) % 3 - 1
    clips = np.stack([frames, [np.roll(f, move, axis=2) for f, move in zip(frames, moves)]], axis=2)
    flow = np.zeros((ITEMS, 2, SIDE, SIDE), np.float32)
    flow[:, 0] = moves[:, None, None]
    arrays = {"clip": clips, "a": frames, "b": clips[:, :, 1], "flow": flow, "label": moves + 1.0}
    write_hdf5("motion.h5", arrays)
    caffe.set_random_seed(0)


def images(name, kind="ImageData", more=""):
    block = "dense_image_data_param" if kind == "DenseImageData" else "image_data_param"
    settings = f'source: "{name}.txt" batch_size: 9 shuffle: true is_color: false {more}'
    options = f"{block} {{ {settings} }} transform_param {{ mean_value: 64 scale: 0.01 }}"
    return layer(kind, "", "x label", options)


def motion(tops):
    return layer("HDF5Data", "", tops, 'hdf5_data_param { source: "motion.h5" batch_size: 9 }')


def product(bottom, top, outputs, more=""):
    options = f"inner_product_param {{ num_output: {outputs} {FILLER} {more} }}"
    return layer("InnerProduct", bottom, top, options)


def convolution(bottom, top, outputs, pad=1):
    options = f"convolution_param {{ num_output: {outputs} kernel_size: 3 pad: {pad} {FILLER} }}"
    return layer("Convolution", bottom, top, options)


FEATURES = images("classes") + product("x", "f", 6)
SOFTMAX = layer("SoftmaxWithLoss", "y label", "loss")
MARGIN = f"{{ num_output: 3 type: QUADRUPLE base: 100 gamma: 0.3 lambda_min: 5 {FILLER} }}"
COLUMNS = images("texts") + layer("Permute", "x", "steps", "permute_param { order: 3 }")
NETS = {
    "centre loss": FEATURES
    + product("f", "y", 3)
    + SOFTMAX
    + layer(
        "CenterLoss", "f label", "spread", "center_loss_param { num_output: 3 } loss_weight: 0.1"
    ),
    "SphereFace": FEATURES
    + layer("MarginInnerProduct", "f label", "y lambda", f"margin_inner_product_param {MARGIN}")
    + SOFTMAX,
    "L-Softmax": FEATURES
    + layer("LargeMarginInnerProduct", "f label", "y", f"largemargin_inner_product_param {MARGIN}")
    + SOFTMAX,
    "AM-Softmax": FEATURES
    + layer("Normalize", "f", "unit")
    + product("unit", "cos", 3, "normalize: true bias_term: false")
    + layer(
        "LabelSpecificAdd",
        "cos label",
        "lowered",
        "label_specific_add_param { bias_base: 0 bias_gamma: -0.005 bias_min: -0.35 }",
    )
    + layer("Power", "lowered", "y", "power_param { scale: 8 }")
    + SOFTMAX,
    "lifted structures": FEATURES + layer("LiftedStructSimilaritySoftmaxLoss", "f label", "loss"),
    "SegNet": images("maps", "DenseImageData", "mirror: true crop_height: 6 crop_width: 6")
    + convolution("x", "c", 4)
    + layer("BN", "c", "c", "bn_param { scale_filler { value: 1 } }", name="bn")
    + layer("Pooling", "c", "p mask", "pooling_param { kernel_size: 2 stride: 2 }")
    + layer(
        "Unpooling", "p mask", "u", "unpooling_param { kernel_size: 2 stride: 2 unpool_size: 6 }"
    )
    + convolution("u", "y", 2)
    + layer(
        "SoftmaxWithLoss",
        "y label",
        "loss",
        "loss_param { weight_by_label_freqs: true class_weighting: [0.5, 2] }",
    ),
    "DeepLab": images("maps", "ImageSegData", "label_type: PIXEL")
    + convolution("x", "y", 2)
    + layer("SoftmaxWithLoss", "y label", "loss", "softmaxloss_param { ignore_label: 255 }")
    + layer("SegAccuracy", "y label", "scores", "seg_accuracy_param { reset: false }"),
    "RCF": images("edges", "ImageLabelmapData")
    + convolution("x", "wide", 1, pad=3)
    + layer("AutoCrop", "wide x", "y")
    + layer("SigmoidCrossEntropyLoss", "y label", "loss"),
    "CRNN": COLUMNS
    + layer(
        "ContinuationIndicator",
        "",
        "cont",
        "continuation_indicator_param { time_step: 8 batch_size: 9 }",
    )
    + layer("LSTM", "steps cont", "h", f"recurrent_param {{ num_output: 12 {FILLER} }}")
    + product("h", "y", 4, "axis: 2")
    + layer("CtcLoss", "y label", "loss"),
    "caffe_ocr": COLUMNS
    + layer("Reverse", "steps", "r")
    + layer("Lstm", "r", "h", f"lstm_param {{ num_output: 12 {FILLER} }}")
    + product("h", "y", 4, "axis: 2")
    + layer("WarpCTCLoss", "y label", "loss")
    + layer("CTCGreedyDecoder", "y label", "scores"),
    "C3D": motion("clip label")
    + layer(
        "Convolution3D",
        "clip",
        "c",
        f"convolution3d_param {{ num_output: 4 kernel_size: 3 kernel_depth: 1 {FILLER} }}",
    )
    + layer("Pooling3D", "c", "p", "pooling3d_param { kernel_size: 2 kernel_depth: 2 stride: 2 }")
    + product("p", "y", 3)
    + SOFTMAX,
    "PWC-Net": motion("a b flow")
    + layer(
        "Correlation",
        "a b",
        "costs",
        "correlation_param { pad: 1 kernel_size: 1 max_displacement: 1 }",
    )
    + convolution("costs", "coarse", 2)
    + layer("FlowWarp", "b coarse", "warped")
    + layer("Concat", "costs coarse warped", "all")
    + convolution("all", "fine", 2)
    + layer("Resample", "fine", "y", "resample_param { height: 4 width: 4 }")
    + layer("Downsample", "flow y", "truth")
    + layer("L1Loss", "y truth", "loss", "l1_loss_param { l2_per_location: true epsilon: 1e-4 }"),
    "regression": images("places") + product("x", "y", 2) + layer("L1Loss", "y label", "loss"),
}


def new_solver(name):
    Path("net.prototxt").write_text(NETS[name])
    return caffe.get_solver(
        'net: "net.prototxt" type: "Adam" base_lr: 0.03 momentum: 0.9 lr_policy: "poly" power: 1 '
        'max_iter: 60 snapshot_prefix: "run"'
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", NETS)
def test_the_loss_falls(device, name):
    solver, losses = new_solver(name), []
    for _ in range(60):
        solver.step(1)
        losses.append(solver.net.blobs["loss"].data.item())
    assert np.mean(losses[-4:]) < losses[0] / 2


@pytest.mark.parametrize("name", NETS)
def test_a_resumed_run_is_exact(device, name):
    caffe.set_deterministic(True)
    whole = new_solver(name)
    whole.step(5)
    whole.snapshot()
    whole.step(5)
    resumed = new_solver(name)
    resumed.restore("run_iter_5.solverstate")
    resumed.step(5)
    for layer_name, blobs in whole.net.params.items():
        for ours, theirs in zip(blobs, resumed.net.params[layer_name]):
            np.testing.assert_array_equal(ours.data, theirs.data)
    for output in whole.net.outputs:
        np.testing.assert_array_equal(whole.net.blobs[output].data, resumed.net.blobs[output].data)
