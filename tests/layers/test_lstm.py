import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pycaffe_lite.core.errors import ShapeError
from tests.support.layers import check_gradients, make_layer, normal, run_layer

UNIT = 'type: "LSTMUnit"'
#: Gives i = 1/2, f = 3/4, o = 1/4 and g = 4/5.
Z = [0, math.log(3), -math.log(3), math.log(3)]


def test_gates_run_i_f_o_g():
    c, h = run_layer(UNIT, [[[2], [2]]], [[Z, Z]], [[1, 0]], tops=2).tops
    assert_allclose(c.ravel(), [3 / 4 * 2 + 0.4, 0.4], rtol=1e-6)
    assert_allclose(h.ravel(), np.tanh([1.9, 0.4]) / 4, rtol=1e-6)


def test_two_steps_by_hand():
    """The second step's x is 0, and W_h times the first h stands in for it."""
    h_first = math.tanh(0.4) / 4
    params = [Z, [0] * 4, np.divide(Z, h_first)]
    text = 'type: "LSTM" recurrent_param { num_output: 1 }'
    run = run_layer(text, [[[1]], [[0]]], [[0], [1]], params=params, state=[[[9]], [[9]]])
    c_last = 3 / 4 * 0.4 + 0.4
    assert_allclose(run.top.ravel(), [h_first, math.tanh(c_last) / 4], rtol=1e-6)
    assert_allclose(np.ravel(run.state), [math.tanh(c_last) / 4, c_last], rtol=1e-6)


def test_unit_gradients():
    check_gradients(UNIT, normal(1, 3, 2), normal(1, 3, 8), [[1, 0, 0.5]], tops=2)


@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 2), (3, 8), (3,)],
        [(2, 3, 2), (2, 3, 8), (2, 3)],
        [(1, 3, 2), (1, 3, 6), (1, 3)],
        [(1, 3, 2), (1, 3, 8), (1, 3, 1)],
    ],
)
def test_unit_shapes(shapes):
    with pytest.raises(ShapeError, match=r"must be c \(1, N, H\)"):
        make_layer(UNIT, *shapes, tops=2)
