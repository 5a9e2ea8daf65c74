import math

import numpy as np
from numpy.testing import assert_allclose

from tests.support.layers import run_layer


def test_two_steps_by_hand():
    w_x, b, w_static, w_h, w_o, b_o = params = [0.5, 0.1, -0.2, 2, -1.5, 0.3]
    text = 'type: "RNN" recurrent_param { num_output: 1 }'
    run = run_layer(text, [[[1]], [[-2]]], [[1], [1]], [[3]], params=params, state=[[[0.25]]])
    first = math.tanh(w_x * 1 + b + w_static * 3 + w_h * 0.25)
    second = math.tanh(w_x * -2 + b + w_static * 3 + w_h * first)
    assert_allclose(run.top.ravel(), np.tanh([w_o * first + b_o, w_o * second + b_o]), rtol=1e-5)
    assert_allclose(run.state[0], [[second]], rtol=1e-5)
