"""Forks' names and fields for layers that Caffe has."""

import numpy as np
import pytest

from pycaffe_lite.core.errors import DefinitionError
from pycaffe_lite.layers.convolution import Convolution
from tests.support import fork_formulas
from tests.support.layers import block, check_gradients, make_layer, normal, run_layer
from tests.support.small_nets import layer, run_both_ways, small_net

nd_convolution = block("NdConvolution", "convolution_param")
nd_pooling = block("NdPooling", "pooling_param")
dropout = block("Dropout", "dropout_param")
WINDOW = (
    "kernel_shape { dim: [1, 2, 3] } stride_shape { dim: [1, 2, 2] } pad_shape { dim: [0, 0, 1] }"
)
DEPTHWISE = [
    'type: "ConvolutionDepthwise" convolution_param { kernel_size: 2 num_output: 7 }',
    'type: "DepthwiseConvolution" convolution_param { kernel_size: 2 num_output: 2 group: 2 }',
]


@pytest.mark.parametrize("text", DEPTHWISE)
def test_depthwise_names_filter_each_channel_alone(text):
    x = np.arange(8).reshape(1, 2, 2, 2)
    run = run_layer(text, x, params=[[1, 1, 1, 1, 0, 0, 0, 2], [10, 20]])
    assert run.top.ravel().tolist() == [16, 34]
    assert type(run.layer) is Convolution  # which the fast paths ask for
    check_gradients(text, normal(2, 2, 4, 3))


def test_nd_convolution_is_convolution_with_shapes_for_lists():
    x, text = normal(2, 2, 3, 4, 5), nd_convolution(f"num_output: 3 {WINDOW}")
    lists = "num_output: 3 kernel_size: [1, 2, 3] stride: [1, 2, 2] pad: [0, 0, 1]"
    expected = run_layer(f'type: "Convolution" convolution_param {{ {lists} }}', x).top
    assert expected.shape == (2, 3, 3, 2, 3)
    np.testing.assert_array_equal(run_layer(text, x).top, expected)
    check_gradients(text, x)


@pytest.mark.parametrize("method", ["MAX", "AVE"])
def test_nd_pooling(method):
    x, text = normal(2, 2, 3, 5, 6), nd_pooling(f"pool: {method} {WINDOW}")
    run = run_layer(text, x)
    (expected,) = fork_formulas.pooling([x], [], **fork_formulas.settings_of(run.layer.spec))
    assert expected.shape == (2, 2, 3, 3, 4)
    np.testing.assert_allclose(run.top, expected, atol=1e-6)
    check_gradients(text, x)


def test_global_pooling_overrules_the_kernel_shape():
    text = nd_pooling("global_pooling: true kernel_shape { dim: [1, 1, 1] }")
    assert run_layer(text, np.arange(8).reshape(1, 1, 2, 2, 2)).top.ravel().tolist() == [7]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (nd_convolution(f"num_output: 1 pad: 1 {WINDOW}"), "give pad_shape or pad, not both"),
        (nd_convolution("num_output: 1 kernel_shape { dim: [1, 1] }"), "kernel_shape has 2 values"),
        (nd_convolution("num_output: 1 kernel_shape { dim: -1 }"), "must be positive"),
        (nd_pooling(f"stride: 2 {WINDOW}"), "give stride_shape or stride, not both"),
        (nd_pooling("kernel_shape { dim: [1, 1, 1, 1] }"), "one size each, or 3"),
        (nd_pooling("kernel_shape { }"), "needs a dim"),
        (nd_pooling("kernel_shape { dim: [3, 1, 3] } pad: 1"), "must be smaller than the kernel"),
    ],
)
def test_impossible_windows(text, message):
    with pytest.raises(DefinitionError, match=message):
        make_layer(text, (1, 1, 4, 4, 4))


@pytest.mark.parametrize(
    ("settings", "phase", "values"),
    [
        ("scale_train: false", "TRAIN", {0, 3}),
        ("scale_train: false", "TEST", {2.25}),
        ("sample_weights_test: true", "TEST", {0, 4}),
    ],
)
def test_dropout(device, settings, phase, values):
    options = f"dropout_param {{ dropout_ratio: 0.25 {settings} }} phase: {phase}"
    net = small_net(layer("Dropout", "x", "y", options), x=np.full(200, 3))
    run_both_ways(net, y=3)
    assert set(net.blobs["y"].data.tolist()) == values
    np.testing.assert_array_equal(net.blobs["x"].diff, net.blobs["y"].data)
    check_gradients(dropout(settings), normal(4, 5), phase=phase)
