import math

import pytest
from numpy.testing import assert_allclose

from pycaffe_lite.core.errors import ShapeError
from tests.support.layers import block, check_gradients, make_layer, normal, run_layer

softmax = block("Softmax", "softmax_param")


def test_values_do_not_overflow():
    top = run_layer(softmax(), [[0, math.log(3)], [1e4, 1e4], [-1e4, 0]]).top
    assert_allclose(top, [[0.25, 0.75], [0.5, 0.5], [0, 1]], atol=1e-7)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gradients(axis):
    check_gradients(softmax(f"axis: {axis}"), normal(2, 3, 4))


def test_a_missing_axis_is_named():
    with pytest.raises(ShapeError, match=r"axis 2 does not exist in shape \(64, 10\); use -2\.\.1"):
        make_layer(softmax("axis: 2"), (64, 10))
