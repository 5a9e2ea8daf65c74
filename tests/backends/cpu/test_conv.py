import math

import numpy as np
import pytest

from pycaffe_lite.backends.cpu import direct, geometry, primitives, winograd
from tests.support.cpu_plans import (
    check_against_plain,
    convolution,
    layer,
    make_net,
    noise,
    run,
    step_names,
)

pytestmark = pytest.mark.usefixtures("thread_count")

DIRECT = [
    ((2, 3, 9, 11), "num_output: 5 kernel_size: 3 pad: 1"),
    ((2, 3, 5, 4), "num_output: 4 kernel_size: 3 pad: 7"),
    ((3, 4, 6, 7), "num_output: 4 kernel_size: 1 pad: 2"),
    ((3, 4, 6, 7), "num_output: 1 kernel_size: 1"),
    ((2, 4, 8, 7), "num_output: 6 kernel_size: 1 stride: 2"),
    ((2, 3, 13, 12), "num_output: 4 kernel_size: 2 stride: 5 pad: 1"),
    ((2, 2, 1, 1), "num_output: 3 kernel_size: 1 stride: 3 pad: 2"),
    ((2, 1, 12, 12), "num_output: 3 kernel_size: 5"),
    ((1, 3, 23, 19), "num_output: 8 kernel_size: 7 stride: 2 pad: 3"),
    ((2, 4, 11, 10), "num_output: 4 kernel_size: 3 dilation: 3 pad: 2"),
    ((2, 4, 3, 3), "num_output: 4 kernel_size: 3 dilation: 6 pad: 6"),
    ((2, 3, 9, 14), "num_output: 2 kernel_h: 1 kernel_w: 7 pad_w: 3 stride_h: 2 stride_w: 1"),
    ((2, 6, 9, 8), "num_output: 9 kernel_size: 3 group: 3 pad: 1 stride: 2"),
    ((2, 6, 7, 8), "num_output: 4 kernel_size: 1 group: 2 bias_term: false"),
    ((2, 4, 8, 8), "num_output: 8 kernel_size: 3 group: 4"),
    ((5, 8, 1, 1), "num_output: 200 kernel_size: 3 pad: 1"),
    ((1, 8, 1, 1), "num_output: 6 kernel_size: 1 group: 2"),
    ((1, 40, 3, 3), "num_output: 200 kernel_size: 3"),
    ((2, 48, 6, 6), "num_output: 170 kernel_size: 3 pad: 1"),
    ((2, 96, 4, 4), "num_output: 180 kernel_size: 3 pad: 1 group: 2"),
    ((2, 5, 9, 12), "num_output: 5 kernel_size: 3 group: 5 pad: 1"),
    ((2, 130, 5, 6), "num_output: 130 kernel_size: 3 group: 130 pad: 1"),
    ((3, 5, 10, 9), "num_output: 5 kernel_size: 3 group: 5 pad: 4 stride: 2"),
    ((1, 6, 9, 9), "num_output: 6 kernel_size: 3 group: 6 dilation: 2"),
    ((2, 6, 4, 5), "num_output: 6 kernel_size: 1 group: 6"),
    ((2, 6, 1, 1), "num_output: 6 kernel_size: 3 group: 6 pad: 1"),
    ((2, 3, 12, 9), "num_output: 4 kernel_size: 3 dilation: 2 pad: 5 stride_h: 3 stride_w: 1"),
    ((2, 64, 7, 9), "num_output: 16 kernel_size: 3 dilation: 2 pad: 1"),
    ((2, 1, 9, 11), "num_output: 3 kernel_size: 3 dilation: 2 pad: 1 stride_h: 2 stride_w: 1"),
    ((2, 160, 13, 11), "num_output: 112 kernel_size: 1"),
    ((2, 3, 5, 5), f"num_output: 4 kernel_size: 3 pad: 1 stride: {2**31 - 1}"),
]
WINOGRAD = [
    ((8, 32, 16, 16), "num_output: 32 kernel_size: 3 pad: 1"),
    ((9, 64, 13, 15), "num_output: 160 kernel_size: 3 pad: 1"),
    ((2, 35, 31, 40), "num_output: 32 kernel_size: 3 bias_term: false"),
    ((8, 32, 5, 19), "num_output: 34 kernel_size: 3 pad_h: 6 pad_w: 0"),
]
RELU = layer("ReLU", bottom="conv")
BATCH_NORM = layer("BatchNorm", bottom="conv")


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("shape", "settings"), DIRECT)
def test_odd_geometries(shape, settings, training):
    layers = convolution(settings, top="conv") + RELU
    assert "convolve" in check_against_plain(layers, noise(shape, 1), training)


@pytest.mark.parametrize(("shape", "settings"), WINOGRAD)
def test_winograd(shape, settings):
    x = noise(shape, 1)
    layers = convolution(settings, top="conv") + RELU
    assert "convolve by Winograd" in check_against_plain(layers, x, training=False)
    assert "convolve backward by Winograd" in check_against_plain(convolution(settings), x)


def test_winograd_trains_forward_before_batch_statistics():
    layers = convolution("num_output: 32 kernel_size: 3 bias_term: false", top="conv") + BATCH_NORM
    assert "convolve by Winograd" in check_against_plain(layers, noise((8, 32, 18, 18), 1))


def test_a_blank_background_keeps_its_relus_shut():
    shape, settings = WINOGRAD[0]
    x = noise(shape, 1)
    x[:, :, 5:] = 0
    layers = convolution(f"{settings} bias_term: false", top="conv") + RELU
    assert "convolve backward by Winograd" in check_against_plain(layers, x)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(("shape", "settings"), [DIRECT[0], DIRECT[12], DIRECT[20], WINOGRAD[0]])
def test_a_non_finite_value_reaches_only_its_own_windows(shape, settings, value):
    def spoilt(shape):
        values = noise(shape, 2)
        values[1, 0, 2, 3] = value
        return values

    check_against_plain(convolution(settings, top="conv") + RELU, spoilt(shape), training=False)
    check_against_plain(convolution(settings), spoilt(shape))
    check_against_plain(convolution(settings), noise(shape), make_dy=spoilt)


@pytest.mark.parametrize("planned", [True, False])
@pytest.mark.parametrize("case", [0, 7, 8, 13, 18, 20, -1, -2, -3])
def test_an_image_has_the_same_bits_in_any_batch(case, planned):
    shape, settings = (DIRECT + WINOGRAD)[case]
    x = noise((7, *shape[1:]))
    whole, alone = (
        run(make_net(convolution(settings), part.shape, planned, False), part, False)["out"]
        for part in (x, x[4:5])
    )
    np.testing.assert_array_equal(whole[4:5], alone)


@pytest.mark.parametrize("outlier", [1e3, 1e9, 1e25])
@pytest.mark.parametrize(("shape", "settings"), WINOGRAD)
def test_winograd_keeps_a_large_value_and_a_blank_to_their_own_windows(shape, settings, outlier):
    def spoilt(shape):
        values = noise(shape, 2)
        values[:, :, :, :6] = 0
        values[1, 0, 2, 11] = outlier
        return values

    def both_ways(layers, x, training):
        nets = [make_net(layers, shape, planned, training) for planned in (True, False)]
        return [run(net, x, training, spoilt)["dx" if training else "out"] for net in nets]

    forward = both_ways(convolution(settings, top="conv") + RELU, spoilt(shape), False)
    for tuned, plain in forward, both_ways(convolution(settings), noise(shape), True):
        # Each cell is held to the size of its own values, which for a blank one is 0.
        bound = 2e-4 * np.abs(plain).max(axis=1, keepdims=True)
        assert (np.abs(tuned - plain) <= bound).all()


def test_winograd_can_be_switched_off(monkeypatch):
    shape, settings = WINOGRAD[0]
    net = make_net(convolution(settings), shape)
    monkeypatch.setenv("PYCAFFE_LITE_DISABLE", "winograd")
    run(net, noise(shape))
    assert {name for name in step_names(net) if "convolve" in name} == {
        "convolve",
        "convolve backward",
    }


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((1, 1, 1, 4000), "num_output: 64 kernel_h: 1 kernel_w: 51"),
        ((1, 64, 1, 4000), "num_output: 4 kernel_h: 1 kernel_w: 51"),
        ((1, 64, 4000, 1), "num_output: 4 kernel_h: 51 kernel_w: 1"),
        ((1, 32, 4, 2000), "num_output: 32 kernel_size: 3 pad: 1"),
        ((1, 8, 60, 60), "num_output: 4 kernel_size: 31"),
        ((1, 2, 5, 5), "num_output: 4 kernel_size: 1 stride: 1000 pad: 2000"),
    ],
)
def test_scratch_arrays_are_bounded_for_every_shape(shape, settings, monkeypatch):
    sizes = []

    def watched(name, shape):
        sizes.append(math.prod(shape))
        return primitives.scratch(name, shape)

    for module in direct, winograd:
        monkeypatch.setattr(module, "MOST_ELEMENTS", 50_000)
    for module in direct, geometry, winograd:
        monkeypatch.setattr(module, "scratch", watched)
    check_against_plain(convolution(settings), noise(shape))
    assert max(sizes) <= 50_000
