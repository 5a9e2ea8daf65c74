"""The forks' layers, and odd geometry, against our own forward pass at two batch sizes."""

import warnings
from contextlib import nullcontext

import numpy as np
import pytest

import caffe
from pycaffe_lite import ShapeError
from tests.support import goldens
from tests.support.onnx_models import declared_shapes, export_model, run_model
from tests.support.weights import fill_weights, generator

# isort: split
from pycaffe_lite.onnx_export.check import check
from pycaffe_lite.onnx_export.export import plan_export


def make_net(layers, **shapes):
    tops = " ".join(f'top: "{name}"' for name in shapes)
    dims = " ".join(f"shape {{ dim: {list(shape)} }}" for shape in shapes.values())
    net = caffe.Net(
        f'layer {{ type: "Input" {tops} input_param {{ {dims} }} }} {layers}', caffe.TEST
    )
    fill_weights(net)
    return net


def layer(kind, settings="", bottoms="x", tops="y"):
    ends = [f'bottom: "{b}"' for b in bottoms.split()] + [f'top: "{t}"' for t in tops.split()]
    return f'layer {{ name: "{tops}" type: "{kind}" {" ".join(ends)} {settings} }} '


def assert_agrees(net, model, axis=0, factor=3, draw=lambda name, values: values):
    """With `factor` times the net's batch. Returns our outputs."""
    inputs = {}
    for name in net.inputs:
        shape = list(net.blobs[name].shape)
        shape[axis] *= factor
        net.blobs[name].reshape(shape)
        inputs[name] = np.float32(draw(name, generator(name).normal(size=shape)))
    ours, theirs = net.forward(**inputs), run_model(model, inputs)
    assert list(theirs) == net.outputs
    for name, values in ours.items():
        assert goldens.relative_error(theirs[name], values) < goldens.TOLERANCE, name
    return ours


POOL = layer("Pooling", "pooling_param { kernel_size: 2 stride: 2 }", tops="p mask")
GATE = layer("Pooling", "pooling_param { pool: AVE global_pooling: true }", tops="a")
CASES = {
    "Permute": layer("Permute", "permute_param { order: [2, 0] }"),
    "Transpose": layer("Transpose", "transpose_param { dim: [0, 2, 3, 1] }"),
    "ShuffleChannel": layer("ShuffleChannel", "shuffle_channel_param { group: 2 }"),
    "ReLU6": layer("Power", "power_param { scale: 5 }", tops="z") + layer("ReLU6", bottoms="z"),
    "leaky ReLU6": layer("Power", "power_param { scale: 5 }", tops="z")
    + layer("ReLU6", "relu6_param { negative_slope: 0.1 }", "z"),
    "Axpy": GATE + layer("TanH", tops="t") + layer("Axpy", bottoms="a x t"),
    "flat Axpy": GATE + layer("Flatten", "", "a", "f") + layer("Axpy", bottoms="f x x"),
    "PSPNet's BN": layer("BN", "bn_param { frozen: true }"),
    "SegNet's BN": layer("BN", "bn_param { bn_mode: INFERENCE }"),
    "SegNet's learning BN": layer("BN", "bn_param { bn_mode: LEARN }"),
    "NVCaffe's BatchNorm": layer("BatchNorm", "batch_norm_param { scale_bias: true }", tops="n")
    + layer("Scale", "scale_param { bias_term: true }", "n"),
    "a BatchNorm read twice": layer("BatchNorm", tops="n")
    + layer("Scale", "", "n", "s")
    + layer("Eltwise", bottoms="n s"),
    "Normalize": layer("Normalize"),
    "Normalize by cell": layer(
        "Normalize", "norm_param { across_spatial: false channel_shared: false }"
    ),
    "zooming Interp": layer("Interp", "interp_param { zoom_factor: 3 pad_beg: -1 pad_end: -2 }"),
    "shrinking Interp": layer("Interp", "interp_param { shrink_factor: 2 }"),
    "Interp to one row": layer("Interp", "interp_param { height: 1 width: 20 }"),
    "Upsample": layer("Upsample", "upsample_param { scale: 3 }"),
    "unpooling": POOL
    + layer("Upsample", "upsample_param { pad_out_h: true pad_out_w: true }", "p mask"),
    "depthwise": layer(
        "ConvolutionDepthwise", "convolution_param { num_output: 1 kernel_size: 3 }"
    ),
    "Dropout that scales": layer("Dropout", "dropout_param { scale_train: false }"),
    "ContinuationIndicator": layer(
        "ContinuationIndicator", "continuation_indicator_param { time_step: 4 }"
    ),
    "Lstm": layer("Lstm", "lstm_param { num_output: 5 batch_size: 2 }"),
    "Swish": layer("Swish", "swish_param { beta: 1.5 }"),
    "Clip": layer("Clip", "clip_param { min: -0.5 max: 1 }"),
    "stochastic pooling": layer("AbsVal", tops="a")
    + layer("Pooling", "pooling_param { pool: STOCHASTIC kernel_size: 3 stride: 3 }", "a"),
}


@pytest.mark.parametrize("layers", CASES.values(), ids=CASES)
def test_layers_that_real_caffe_lacks(layers):
    net = make_net(layers, x=(2, 6, 7, 9))
    model = export_model(net)
    assert declared_shapes(model.graph.input) == {"x": ["batch", 6, 7, 9]}
    assert_agrees(net, model)


def test_the_forks_lstm_with_its_flags():
    lstm = layer("Lstm", "lstm_param { num_output: 5 batch_size: 2 }", "x clip")
    net = make_net(lstm, x=(6, 3), clip=(6,))
    assert_agrees(net, export_model(net), draw=lambda n, v: 2 * (v > -0.5) if n == "clip" else v)


def test_sequences_have_their_batch_second():
    lstm = layer("LSTM", "recurrent_param { num_output: 5 }", "x cont")
    net = make_net(lstm, x=(4, 4, 3), cont=(4, 4))
    model = export_model(net)
    assert declared_shapes([*model.graph.input, *model.graph.output]) == {
        "x": [4, "batch", 3],
        "cont": [4, "batch"],
        "y": [4, "batch", 5],
    }
    assert_agrees(net, model, axis=1, draw=lambda n, v: v > -0.5 if n == "cont" else v)


@pytest.mark.parametrize("seed", range(4))
def test_random_poolings(seed):
    """Rounding, padding, overhang and windows that miss the input, in two and three dimensions."""
    rng, tried = np.random.default_rng(seed), 0
    for _ in range(30):
        kernel = rng.integers(1, 5)
        method, tops = [("MAX", "y"), ("MAX", "y mask"), ("AVE", "y"), ("AVE", "y")][
            rng.integers(4)
        ]
        settings = (
            f"pool: {method} kernel_size: {kernel} stride: {rng.integers(1, 5)} "
            f"pad: {rng.integers(kernel)} round_mode: {rng.choice(['CEIL', 'FLOOR'])}"
        )
        pooling = layer("Pooling", f"pooling_param {{ {settings} }}", tops=tops)
        shape = (1, 2, *rng.integers(2, 9, size=rng.choice([2, 2, 3])).tolist())
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", caffe.CaffeWarning)
                net = make_net(pooling, x=shape)
        except ShapeError:
            continue
        assert_agrees(net, export_model(net))
        tried += 1
    assert tried > 15


def detector(settings, sets=1):
    priors = "prior_box_param { min_size: 9 aspect_ratio: 2 variance: [0.1, 0.1, 0.2, 0.2] }"
    output = f"detection_output_param {{ num_classes: 4 {settings} }}"
    layers = layer("PriorBox", priors, "map image", "priors")
    layers += layer("DetectionOutput", output, "offsets scores priors")
    boxes = 3 * 5 * 5
    shapes = {"offsets": (1, boxes * 4 * sets), "scores": (1, boxes * 4)}
    return make_net(layers, map=(1, 1, 5, 5), image=(1, 1, 20, 20), **shapes)


@pytest.mark.parametrize(
    "settings",
    [
        "code_type: CENTER_SIZE nms_param { nms_threshold: 0.45 top_k: 20 } keep_top_k: 11",
        "code_type: CORNER_SIZE confidence_threshold: 0.5 clip: true background_label_id: 2",
        "code_type: CORNER variance_encoded_in_target: true keep_top_k: 60",
        "share_location: false background_label_id: -1 confidence_threshold: 1 keep_top_k: 900",
    ],
)
@pytest.mark.parametrize("ties", [False, True])
def test_detections(settings, ties):
    net = detector(settings, sets=4 if "share_location" in settings else 1)
    model = export_model(net)
    assert declared_shapes(model.graph.output) == {"y": [1, 1, "y_2", 7]}
    rows = assert_agrees(net, model, draw=lambda n, v: v.round() if ties and n == "scores" else v)
    assert set(rows["y"][0, 0, :, 0]) == {0, 1, 2}
    assert len(rows["y"][0, 0]) > 9


@pytest.mark.parametrize("faults", [1, 2])
def test_the_check_forgives_one_odd_table_of_detections(faults):
    net, passes = detector("keep_top_k: 5"), []

    def run_layer(node):
        net._forward(node.index, node.index)
        if node.layer.type == "DetectionOutput":
            passes.append(node)
            net.blobs["y"].data[..., 0, 3] += len(passes) <= faults

    with pytest.raises(caffe.DefinitionError, match="differs") if faults == 2 else nullcontext():
        assert check(plan_export(net._graph), run_layer) < goldens.TOLERANCE
    assert len(passes) == 2


def test_no_detections():
    net = detector("confidence_threshold: 100")
    rows = assert_agrees(net, export_model(net))["y"][0, 0]
    assert rows.tolist() == [[image] + [-1] * 6 for image in range(3)]
