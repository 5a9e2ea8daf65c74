import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pycaffe_lite.core import windows
from pycaffe_lite.core.errors import CaffeWarning, DefinitionError, ShapeError
from tests.support.layers import block, check_gradients, make_layer, normal, run_layer

pool = block("Pooling", "pooling_param")


def top_shape(fields, shape):
    return make_layer(pool(fields), shape)[0].infer_shapes([shape])[0]


def test_average_counts_padding_but_not_overhang():
    top = run_layer(pool("pool: AVE kernel_size: 3 stride: 2 pad: 1"), np.ones((1, 1, 4, 4))).top
    assert_allclose(top[0, 0, 0], [4 / 9, 2 / 3, 1 / 3], rtol=1e-6)


def test_max_takes_the_first_maximum_and_ignores_padding():
    x = [[[[-3, -1, -4], [-1, -5, -1]]]]
    run = run_layer(pool("kernel_size: 3 stride: 2 pad: 1"), x, tops=2)
    assert run.tops[0].tolist() == [[[[-1, -1], [-1, -1]]]]
    assert run.tops[1].tolist() == [[[[1, 1], [3, 5]]]]
    assert run.backward([[1, 2], [4, 8]], 0).bottoms[0].tolist() == [[[[0, 3, 0], [4, 0, 8]]]]


@pytest.mark.parametrize(
    ("rounding", "side"),
    [
        ("", 56),
        ("round_mode: FLOOR", 55),
        ("ceil_mode: false", 55),
        ("ceil_mode: true", 56),
        ("ceil_mode: false round_mode: FLOOR", 55),
    ],
)
def test_rounding(rounding, side):
    assert top_shape(f"kernel_size: 3 stride: 2 {rounding}", (1, 2, 112, 112)) == (1, 2, side, side)


def test_global_pooling_follows_the_input():
    layer, _ = make_layer(pool("global_pooling: true"), (1, 2, 3, 3))
    assert layer.infer_shapes([(4, 2, 9, 5)]) == [(4, 2, 1, 1)]
    assert layer.window((4, 2, 9, 5)).kernel == (9, 5)


def test_a_window_of_more_than_255_cells_finds_its_maximum():
    x = normal(1, 3, 17, 19)
    mask = run_layer(pool("global_pooling: true"), x, tops=2).tops[1]
    assert_array_equal(mask.ravel(), x.reshape(3, -1).argmax(axis=1))


@pytest.mark.parametrize("phase", ["TRAIN", "TEST"])
@pytest.mark.parametrize("method", ["MAX", "AVE", "STOCHASTIC"])
def test_a_window_outside_the_input_gives_zero(method, phase):
    with pytest.warns(CaffeWarning, match="wholly outside the input of 1x4"):
        run = run_layer(
            pool(f"pool: {method} kernel_size: 1 stride: 2"), [[[[1, 2, 3, 4]]]], phase=phase
        )
    assert run.top.tolist() == [[[[1, 3, 0]]]]
    assert_allclose(run.backward(1).bottoms[0], [[[[1, 0, 1, 0]]]], atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*wholly outside")
@pytest.mark.parametrize(("method", "first"), [("MAX", 4), ("AVE", 2.5)])
def test_a_huge_stride_takes_no_memory(method, first):
    x = [[[[1, 2, 9], [3, 4, 9], [9, 9, 9]]]]
    run = run_layer(pool(f"pool: {method} kernel_size: 2 stride: {2**31 - 1}"), x)
    assert run.top.tolist() == [[[[first, 0], [0, 0]]]]
    assert run.backward(1).bottoms[0].sum() == 1


@pytest.mark.filterwarnings("ignore:.*wholly outside")
@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    size=st.lists(st.integers(1, 7), min_size=2, max_size=3),
    kernel=st.integers(1, 4),
    stride=st.integers(1, 4),
    pad=st.integers(0, 3),
    rounding=st.sampled_from(["CEIL", "FLOOR"]),
)
def test_maps_and_volumes_match_the_formula(size, kernel, stride, pad, rounding):
    pad = min(pad, kernel - 1)
    size = [max(cells, kernel - 2 * pad) for cells in size]
    fields = f"kernel_size: {kernel} stride: {stride} pad: {pad} round_mode: {rounding}"
    x = np.round(normal(1, 1, *size))  # with many ties
    largest, mask = (top[0, 0] for top in run_layer(pool(fields), x, tops=2).tops)
    mean = run_layer(pool(f"pool: AVE {fields}"), x).top[0, 0]
    numbers = np.arange(x.size).reshape(size)
    for position in np.ndindex(largest.shape):
        starts = [index * stride - pad for index in position]
        cells = numbers[tuple(slice(max(s, 0), s + kernel) for s in starts)].ravel()
        values = x.ravel()[cells]
        expected = 0, -1, 0
        if cells.size:
            area = math.prod(min(kernel, n + pad - s) for n, s in zip(size, starts))
            expected = values.max(), cells[values.argmax()], values.sum() / area
        assert (largest[position], mask[position], mean[position]) == pytest.approx(expected)


@pytest.mark.parametrize("phase", ["TRAIN", "TEST"])
@pytest.mark.parametrize("method", ["MAX", "AVE", "STOCHASTIC"])
@pytest.mark.parametrize(
    ("fields", "shape"),
    [
        ("kernel_size: 3 stride: 2", (2, 3, 6, 7)),
        ("kernel_size: 9 stride: 2", (1, 2, 12, 13)),
        ("global_pooling: true", (2, 3, 4, 3)),
        ("kernel_size: 2", (1, 2, 3, 4, 3)),
    ],
)
def test_gradients(monkeypatch, method, phase, fields, shape):
    monkeypatch.setattr(windows, "HOST_CHUNK", 200)
    check_gradients(pool(f"pool: {method} {fields}"), abs(normal(*shape)) + 0.1, phase=phase)


def test_stochastic_training_draws_in_proportion():
    x = np.broadcast_to([[0, 1], [3, 4]], (100, 100, 2, 2))
    run = run_layer(pool("pool: STOCHASTIC kernel_size: 2"), x)
    shares = [(run.top == value).mean() for value in (0, 1, 3, 4)]
    assert shares[0] == 0
    assert_allclose(shares, [0, 1 / 8, 3 / 8, 4 / 8], atol=0.02)  # 4 standard deviations
    assert_array_equal(run.backward(1).bottoms[0], x == run.top)


def test_stochastic_testing_gives_the_mean_draw():
    x = [[[[0, 1], [3, 4]], [[0, 0], [0, 0]], [[1, -2], [0, 0]]]]
    top = run_layer(pool("pool: STOCHASTIC kernel_size: 2"), x, phase="TEST").top
    assert top.ravel().tolist() == [26 / 8, 0, 0]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("", "give a positive kernel_size"),
        ("kernel_size: 2 stride: 0", "stride must be positive, not 0"),
        ("kernel_h: 2", "either kernel_size, or both kernel_h and kernel_w"),
        ("kernel_size: 2 pad: 1 pad_h: 1 pad_w: 1", "either pad, or both"),
        ("kernel_size: 2 pad: 2", "pad 2 must be smaller than the kernel 2"),
        ("kernel_h: 3 kernel_w: 1 pad: 1", "smaller than the kernel 3x1"),
        ("global_pooling: true kernel_size: 2", "covers the whole input"),
        ("global_pooling: true stride: 2", "covers the whole input"),
        ("pool: STOCHASTIC kernel_size: 3 pad: 1", "takes no pad"),
        ("kernel_size: 2 ceil_mode: false round_mode: CEIL", "disagree"),
        ("kernel_size: 7", "input of 6x6 .* smaller than the kernel of 7x7"),
    ],
)
def test_bad_settings(fields, message):
    with pytest.raises(DefinitionError, match=message):
        make_layer(pool(fields), (1, 2, 6, 6))


def test_bad_bottoms_and_tops():
    with pytest.raises(ShapeError, match=r"must be \(N, C, H, W\)"):
        make_layer(pool("kernel_size: 2"), (2, 6, 6))
    with pytest.raises(ShapeError, match="is a volume"):
        make_layer(pool("kernel_h: 2 kernel_w: 2"), (1, 2, 6, 6, 6))
    with pytest.raises(DefinitionError, match="only MAX pooling has a second top"):
        make_layer(pool("pool: AVE kernel_size: 2"), (1, 2, 6, 6), tops=2)
