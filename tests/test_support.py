"""The checks that other tests rely on can fail."""

import numpy as np
import pytest

from pycaffe_lite.layers import layer_types
from pycaffe_lite.layers.scale import Scale
from tests.support import full_nets, goldens
from tests.support.layers import check_gradients, normal


class WrongSlope(Scale):
    def backward(self, bottoms, tops, top_diffs, bottom_diffs, ctx):
        super().backward(bottoms, tops, [top_diffs[0] * 1.001], bottom_diffs, ctx)


class ReadsUndeclared(Scale):
    backward_reads = ("top",)


class OverwritesParamDiff(Scale):
    def backward(self, bottoms, tops, top_diffs, bottom_diffs, ctx):
        if ctx.param_diffs[0] is not None:
            ctx.param_diffs[0].fill(0)
        super().backward(bottoms, tops, top_diffs, bottom_diffs, ctx)


class WritesBottom(Scale):
    def forward(self, bottoms, tops, ctx):
        super().forward(bottoms, tops, ctx)
        bottoms[0][...] = 0


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (WrongSlope, "differences give"),
        (ReadsUndeclared, "backward_reads is too short"),
        (OverwritesParamDiff, "added to 1"),
        (WritesBottom, "read-only"),
    ],
)
def test_the_gradient_check_catches(monkeypatch, layer, message):
    monkeypatch.setitem(layer_types(), "Faulty", layer)
    with pytest.raises((AssertionError, ValueError), match=message):
        check_gradients('type: "Faulty"', normal(2, 3))


def test_the_gradient_check_steps_around_a_kink():
    check_gradients('type: "ReLU"', [0, 1, -2, 3, -4])


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([1, -3], [1, -4], 0.25),
        ([0, 0], [0, 0], 0),
        ([0, 1e-9], [0, 0], np.inf),
        ([np.nan, 1], [1, 1], np.inf),
        ([1], [1, 1], np.inf),
    ],
)
def test_relative_error(actual, expected, error):
    assert goldens.relative_error(np.array(actual), np.array(expected)) == error


def test_blobs_and_gradients_have_their_own_tolerances():
    expected = {"data a": np.ones(4), "gradient a/0": np.ones(4), "data lost": np.ones(1)}
    actual = {"data a": np.full(4, 1.01), "gradient a/0": np.full(4, 1.01)}
    faults = full_nets.beyond_tolerance(full_nets.measure_errors(actual, expected))
    assert sorted(faults) == ["data a", "data lost"]
