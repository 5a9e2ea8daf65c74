import math

import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pycaffe_lite.core.errors import ShapeError
from tests.support.layers import check_gradients, make_layer, normal, run_layer

L1 = 'type: "HingeLoss"'
L2 = 'type: "HingeLoss" hinge_loss_param { norm: L2 }'
MULTINOMIAL = 'type: "MultinomialLogisticLoss"'


@pytest.mark.parametrize(
    ("text", "loss", "gradient"),
    [
        (L1, (0.5 + 3 + 1) / 2, [[-1, 1], [1, 0]]),
        (L2, (0.25 + 9 + 1) / 2, [[-1, 6], [2, 0]]),
    ],
)
def test_hinge_by_hand(text, loss, gradient):
    run = run_layer(text, [[0.5, 2], [0, 1]], [0, 1])
    assert run.top == loss
    assert_array_equal(run.backward(2).bottoms[0], gradient)


def test_multinomial_by_hand():
    run = run_layer(MULTINOMIAL, [[0.75, 0.25], [0.5, 0.5]], [1, 0])
    assert_allclose(run.top, math.log(8) / 2, rtol=1e-6)
    assert_array_equal(run.backward(1).bottoms[0], [[0, -2], [-1, 0]])


def test_a_probability_of_zero_is_floored():
    assert_allclose(run_layer(MULTINOMIAL, [[0, 1]], [0]).top, 20 * math.log(10), rtol=1e-6)


@pytest.mark.parametrize("text", [L1, L2])
def test_hinge_gradients(text):
    check_gradients(text, normal(3, 2, 3), [5, 0, 2])


def test_multinomial_gradients():
    check_gradients(MULTINOMIAL, abs(normal(3, 2, 3)) + 0.1, [[5], [0], [2]])


@pytest.mark.parametrize("text", [L1, MULTINOMIAL])
@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(3, 4), (2,)], "same number of items"),
        ([(3, 4), (3, 4)], "one class number for each item"),
        ([(3, 0), (3,)], "no classes"),
    ],
)
def test_errors(text, shapes, message):
    with pytest.raises(ShapeError, match=message):
        make_layer(text, *shapes)
