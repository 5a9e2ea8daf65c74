import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pycaffe_lite.core import windows
from pycaffe_lite.core.errors import DefinitionError, ShapeError
from tests.support import cpu_plans
from tests.support.layers import block, check_gradients, make_layer, normal, run_layer

conv = block("Convolution", "convolution_param")
deconv = block("Deconvolution", "convolution_param")
im2col = block("Im2col", "convolution_param")

GEOMETRIES = [
    ("kernel_size: 3 pad: 1", (2, 4, 5, 4)),
    ("kernel_size: 1", (1, 4, 3, 3)),
    ("kernel_size: 3 stride: 2 group: 2", (3, 4, 6, 5)),
    ("kernel_size: 2 group: 4 dilation: 2", (2, 4, 5, 4)),
    ("kernel_h: 2 kernel_w: 3 stride_h: 1 stride_w: 2 pad_h: 1", (2, 2, 4, 6)),
    ("kernel_size: 10 stride: 4 dilation: 2 pad: 2", (2, 2, 25)),
    ("kernel_size: 2 pad: [1, 0, 0]", (2, 2, 3, 4, 3)),
    ("kernel_size: 2 axis: 2", (2, 2, 3, 4)),
    ("", (3, 4)),
]


def test_the_kernel_is_not_flipped():
    x = np.arange(1, 10).reshape(1, 1, 3, 3)
    run = run_layer(conv("num_output: 1 kernel_size: 2"), x, params=[[1, 0, 0, 10], [0.5]])
    assert run.top.tolist() == [[[[51.5, 62.5], [84.5, 95.5]]]]


def test_deconvolution_adds_overlapping_stamps():
    text = deconv("num_output: 1 kernel_size: 3 stride: 2 bias_term: false")
    assert run_layer(text, [[[1, 10]]], params=[[1, 2, 3]]).top.tolist() == [[[1, 2, 13, 20, 30]]]


def test_im2col_orders_channels_before_taps():
    top = run_layer(im2col("kernel_size: 2"), [[[1, 2, 3], [4, 5, 6]]]).top
    assert top.tolist() == [[[1, 2], [2, 3], [4, 5], [5, 6]]]


@pytest.mark.parametrize("layer", [conv, deconv, im2col], ids=["conv", "deconv", "im2col"])
@pytest.mark.parametrize(("geometry", "shape"), GEOMETRIES)
def test_gradients(layer, geometry, shape):
    check_gradients(layer(f"num_output: 4 {geometry}"), normal(*shape))


@pytest.mark.parametrize("layer", [conv, deconv], ids=["conv", "deconv"])
def test_several_bottoms_share_the_filters(layer):
    text, a, b = layer("num_output: 2 kernel_size: 2"), normal(2, 3, 4), normal(2, 3, 4, seed=1)
    assert_array_equal(run_layer(text, a, b, tops=2).tops[1], run_layer(text, b).top)
    check_gradients(text, a, b, tops=2)


@pytest.mark.parametrize("items", [1, 2])
def test_a_batch_in_chunks_gives_the_same(monkeypatch, items):
    text, x = conv("num_output: 4 kernel_size: 3 group: 2"), normal(5, 2, 4, 4)
    whole = run_layer(text, x).top
    monkeypatch.setattr(windows, "HOST_CHUNK", items * 2 * 9 * 4)
    assert_allclose(run_layer(text, x).top, whole, atol=1e-5)
    check_gradients(text, x)


AXIS = st.tuples(*[st.integers(*r) for r in [(1, 12), (1, 10), (1, 4), (0, 3), (1, 3)]])


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(AXIS, min_size=1, max_size=2))
def test_any_geometry_matches_the_formula(axes):
    size, kernel, stride, pad, dilation = map(np.array, zip(*axes))
    size = np.maximum(size, dilation * (kernel - 1) + 1 - 2 * pad)
    fields = {"kernel_size": kernel, "stride": stride, "pad": pad, "dilation": dilation}
    text = " ".join(f"{name}: {values.tolist()}" for name, values in fields.items())
    x = normal(2, 2, *size)
    run = run_layer(conv(f"num_output: 3 bias_term: false {text}"), x, dtype=np.float64)
    w, dy = run.params[0], normal(*run.top.shape)
    y, dx = np.zeros_like(dy), np.zeros_like(x)
    for position, tap in itertools.product(np.ndindex(y.shape[2:]), np.ndindex(*kernel)):
        cell = position * stride + tap * dilation - pad
        if (cell >= 0).all() and (cell < size).all():
            y[(..., *position)] += x[(..., *cell)] @ w[(..., *tap)].T
            dx[(..., *cell)] += dy[(..., *position)] @ w[(..., *tap)]
    assert_allclose(run.top, y, atol=1e-10)
    assert_allclose(run.backward(dy).bottoms[0], dx, atol=1e-10)


def test_multiplications():
    stem, _ = make_layer(conv("num_output: 64 kernel_size: 7 stride: 2 pad: 3"), (1, 3, 224, 224))
    assert stem.multiplications([(1, 3, 224, 224)], [(1, 64, 112, 112)]) == 118_013_952
    up, _ = make_layer(deconv("num_output: 6 kernel_size: 4 stride: 2 group: 2"), (2, 4, 5, 5))
    assert up.multiplications([(2, 4, 5, 5)], [(2, 6, 12, 12)]) == 2 * 4 * 25 * 3 * 16


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("num_output: 2", "kernel_size is missing"),
        ("kernel_size: 3", "num_output must be positive, not 0"),
        ("num_output: 2 kernel_size: 3 stride: 0", "stride must be positive, not 0"),
        ("num_output: 2 kernel_size: 3 dilation: 0", "dilation must be positive"),
        ("num_output: 2 kernel_size: 3 group: 0", "group must be positive"),
        ("num_output: 2 kernel_h: 3", "kernel_w must be positive"),
        ("num_output: 2 kernel_size: 3 stride_h: 2", "stride_w must be positive"),
        ("num_output: 2 kernel_size: 3 pad: 1 pad_h: 0", "pad or pad_h and pad_w, not both"),
        ("num_output: 2 kernel_size: [3, 3, 3]", "3 values, but the bottom has 2 spatial axes"),
        ("num_output: 2 kernel_h: 1 kernel_w: 1 axis: 2", "needs 2 spatial axes"),
        ("num_output: 3 kernel_size: 3 group: 2", "group 2 must divide"),
        ("num_output: 3 kernel_size: 3 group: 3", "the 4 input channels"),
        ("num_output: 2 kernel_size: 3 axis: 4", "axis 4 does not exist"),
        ("num_output: 2 kernel_size: 9", "input of 5x5 .* smaller than the kernel of 9x9"),
        # Caffe's division rounds this one up to a single cell.
        ("num_output: 2 kernel_size: 6 stride: 2", "smaller than the kernel of 6x6"),
    ],
)
def test_bad_settings(fields, message):
    with pytest.raises(DefinitionError, match=f'layer "subject".*{message}'):
        make_layer(conv(fields), (1, 4, 5, 5))


def test_bad_bottoms():
    text = conv("num_output: 2 kernel_size: 3")
    layer, _ = make_layer(text, (1, 3, 28, 28))
    with pytest.raises(ShapeError, match=r"28 channels, but the weights are for 3.*NCHW"):
        layer.infer_shapes([(1, 28, 28, 3)])
    with pytest.raises(ShapeError, match="has 3 axes, but the layer was built for 4"):
        layer.infer_shapes([(3, 28, 28)])
    with pytest.raises(DefinitionError, match="one top for each bottom"):
        make_layer(text, (1, 3, 5, 5), (1, 3, 5, 5))
    with pytest.raises(ShapeError, match="must have the same shape"):
        make_layer(text, (1, 3, 5, 5), (1, 3, 5, 6), tops=2)
    with pytest.raises(ShapeError, match="leaves no output"):
        make_layer(deconv("num_output: 2 kernel_size: 2 pad: 2"), (1, 3, 3, 3))


@pytest.mark.parametrize("limit", [1, 500, 3000])
@pytest.mark.parametrize("kind", ["Convolution", "Deconvolution"])
@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((2, 4, 300), "kernel_size: 9 pad: 2 group: 2"),
        ((2, 2, 9, 40), "kernel_size: 3 stride: 2 dilation: 2 pad: 1"),
        ((1, 2, 5, 6, 7), "kernel_size: 2"),
        ((2, 3, 20, 11), "kernel_size: 1"),
    ],
)
def test_an_image_that_is_taken_in_blocks(shape, settings, kind, limit, device, monkeypatch):
    layers = cpu_plans.layer(kind, f"convolution_param {{ num_output: 4 {settings} }}")
    net, x = cpu_plans.make_net(layers, shape, planned=False), cpu_plans.noise(shape)
    whole = cpu_plans.run(net, x)
    for name in "HOST_CHUNK", "HOST_BLOCK", "DEVICE_CHUNK":
        monkeypatch.setattr(windows, name, limit)
    fresh = cpu_plans.make_net(layers, shape, planned=False)
    for name, values in cpu_plans.run(fresh, x).items():
        np.testing.assert_allclose(values, whole[name], atol=2e-5 * np.abs(whole[name]).max())
