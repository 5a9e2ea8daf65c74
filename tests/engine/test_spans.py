"""Partial passes, and the loops that read inner blobs, take the planned path."""

import numpy as np
import pytest

from pycaffe_lite.engine.interpreter import Interpreter
from tests.support.cpu_plans import convolution, layer, make_net, noise

SHAPE = (2, 3, 8, 8)
LAYERS = "\n".join([
    convolution("num_output: 4 kernel_size: 3", top="a"),
    'layer { name: "relu_a" type: "ReLU" bottom: "a" top: "a" }',
    convolution("num_output: 4 kernel_size: 1", bottom="a", top="b"),
    'layer { name: "relu_b" type: "ReLU" bottom: "b" top: "b" }',
    layer("Pooling", "pooling_param { kernel_size: 2 }", bottom="b", top="p"),
    convolution("num_output: 2 kernel_size: 1", bottom="p"),
])  # fmt: skip


def features(net, x):
    return net.forward(end="p", data=x)["p"]


def before_an_in_place_layer(net, x):
    return net.forward(end="b", data=x)["b"]


def in_two_pieces(net, x):
    net.forward(end="b", data=x)
    return net.forward(start="relu_b")["out"]


def deep_dream(net, x):
    net.blobs["b"].diff[...] = net.forward(end="b", data=x)["b"]
    return net.backward(start="b")["data"]


def backward_in_two_pieces(net, x):
    net.forward(data=x)
    net.backward(end="relu_b", out=noise(net.blobs["out"].shape))
    return net.backward(start="b")["data"]


def forward_forward_backward(net, x):
    net.forward(data=2 * x)
    net.forward(data=x)
    return net.backward(out=noise(net.blobs["out"].shape))["data"]


def an_inner_blob(net, x):
    net.forward(data=x)
    return net.blobs["a"].data


def an_inner_blob_by_dlpack(net, x):
    net.forward(data=x)
    net.blobs["a"].__dlpack__()
    return net.blobs["out"].data


@pytest.mark.parametrize(
    "job",
    [
        features, before_an_in_place_layer, in_two_pieces, deep_dream, backward_in_two_pieces,
        forward_forward_backward, an_inner_blob, an_inner_blob_by_dlpack,
    ],
)  # fmt: skip
def test_a_loop_ends_up_planned_and_agrees(device, job, monkeypatch):
    learns = "backward" in job.__name__ or job is deep_dream
    net, plain = (make_net(LAYERS, SHAPE, planned, learns) for planned in (True, False))
    for seed in range(6):
        job(net, noise(SHAPE, seed))
    expected = job(plain, noise(SHAPE))
    for name in ("forward", "backward"):
        monkeypatch.delattr(Interpreter, name)
    np.testing.assert_allclose(job(net, noise(SHAPE)), expected, atol=1e-4 * abs(expected).max())


def test_a_fused_blob_keeps_its_tail_when_the_input_shrinks_and_grows_back(device):
    tails = []
    for planned in (True, False):
        net = make_net(LAYERS, SHAPE, planned, training=False)
        net.forward(data=noise(SHAPE))
        net.blobs["data"].reshape(1, *SHAPE[1:])
        for _ in range(3):
            net.forward()
        net.blobs["data"].reshape(SHAPE)
        net.reshape()
        tails.append(net.blobs["a"].data[1])
    assert tails[1].any()
    np.testing.assert_allclose(*tails, atol=1e-5)
