import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pycaffe_lite.core.errors import CaffeWarning, DefinitionError
from tests.support.layers import check_gradients, normal, run_layer
from tests.support.small_nets import layer, run_both_ways, small_net

LN3 = math.log(3)


@pytest.mark.parametrize(
    ("text", "x", "y", "slope"),
    [
        ('type: "Sigmoid"', [0, LN3, -LN3], [1 / 2, 3 / 4, 1 / 4], [1 / 4, 3 / 16, 3 / 16]),
        ('type: "TanH"', [0, LN3], [0, 4 / 5], [1, 9 / 25]),
        ('type: "ELU" elu_param { alpha: 3 }', [2, 0, -LN3], [2, 0, -2], [1, 3, 1]),
        ('type: "ELU" elu_param { alpha: -3 }', [2, 0, -LN3], [2, 0, 2], [1, -3, -1]),
        ('type: "AbsVal"', [-2, 0, 3], [2, 0, 3], [-1, 0, 1]),
        ('type: "BNLL"', [0, LN3], [math.log(2), math.log(4)], [1 / 2, 3 / 4]),
        ('type: "Swish"', [0, LN3], [0, LN3 * 3 / 4], [1 / 2, 3 / 4 + LN3 * 3 / 16]),
        ('type: "Swish" swish_param { beta: -2 }', [LN3 / 2], [LN3 / 8], [1 / 4 - LN3 * 3 / 16]),
        (
            'type: "Clip" clip_param { min: -1 max: 2 }',
            [-3, -1, 2, 5],
            [-1, -1, 2, 2],
            [0, 1, 1, 0],
        ),
    ],
)
def test_values_and_slopes(text, x, y, slope):
    run = run_layer(text, x)
    assert_allclose(run.top, y, rtol=1e-6)
    assert_allclose(run.backward(2).bottoms[0], 2 * np.array(slope), rtol=1e-6)


@pytest.mark.parametrize("shape", [(2, 3, 5), ()])
@pytest.mark.parametrize(
    "text",
    [
        'type: "Sigmoid"',
        'type: "TanH"',
        'type: "ELU"',
        'type: "ELU" elu_param { alpha: 0 }',
        'type: "ELU" elu_param { alpha: -0.5 }',
        'type: "AbsVal"',
        'type: "BNLL"',
        'type: "Swish" swish_param { beta: 1.5 }',
        'type: "Clip" clip_param { min: -0.5 max: 0.7 }',
    ],
)
def test_gradients(text, shape):
    check_gradients(text, normal(*shape))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("kind", "y", "slope"),
    [
        ("Sigmoid", [0, 1], [0, 0]),
        ("TanH", [-1, 1], [0, 0]),
        ("ELU", [-1, 1000], [0, 1]),
        ("BNLL", [0, 1000], [0, 1]),
        ("Swish", [0, 1000], [0, 1]),
    ],
)
def test_large_inputs_do_not_overflow(kind, y, slope, device):
    net = run_both_ways(small_net(layer(kind, "x", "y"), x=[-1000, 1000]), y=1)
    assert_array_equal(net.blobs["y"].data, y)
    assert_array_equal(net.blobs["x"].diff, slope)


def test_clip_in_a_net(device):
    clip = layer("Clip", "x", "x", "clip_param { min: 0 max: 6 }", name="clip")
    net = run_both_ways(small_net(clip, x=[-1, 0, 3, 6, 7]), x=2)
    assert_array_equal(net.blobs["x"].data, [0, 0, 3, 6, 6])
    assert_array_equal(net.blobs["x"].diff, [0, 2, 2, 2, 0])


def test_clip_with_crossed_limits_warns_and_gives_min():
    with pytest.warns(CaffeWarning, match="min 2 is not below max 1"):
        run = run_layer('type: "Clip" clip_param { min: 2 max: 1 }', [0, 1.5, 3])
    assert_array_equal(run.top, [2, 2, 2])


def test_threshold_is_strict():
    run = run_layer('type: "Threshold" threshold_param { threshold: 0.5 }', [0.4, 0.5, 0.6])
    assert_array_equal(run.top, [0, 0, 1])


def test_force_backward_stops_at_threshold(device):
    layers = layer("Threshold", "x", "mask"), layer("Eltwise", "x mask", "y")
    net = run_both_ways(small_net(*layers, x=[-1, 2]), y=[3, 4])
    assert_array_equal(net.blobs["x"].diff, [3, 4])


def test_absval_is_refused_in_place():
    with pytest.raises(DefinitionError, match=r"AbsVal.*in place"):
        small_net(layer("AbsVal", "x", "x", name="abs"), x=[1])
