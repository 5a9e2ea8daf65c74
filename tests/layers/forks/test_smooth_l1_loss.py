import pytest

from pycaffe_lite.core.errors import ShapeError
from tests.support.layers import block, check_gradients, make_layer, normal, run_layer

loss = block("SmoothL1Loss", "smooth_l1_loss_param")
A, B = [[0.5], [-2]], [[0], [1]]


def test_it_is_quadratic_near_zero_and_linear_beyond():
    assert run_layer(loss(), A, B).top == (0.125 + 2.5) / 2
    assert run_layer(loss("sigma: 2"), A, B).top == (0.375 + 2.875) / 2


def test_one_weight_acts_inside_and_one_outside():
    inside, outside = [[1], [0.25]], [[8], [2]]
    assert run_layer(loss(), A, B, inside).top == (0.125 + 0.28125) / 2
    assert run_layer(loss(), A, B, inside, outside).top == (8 * 0.125 + 2 * 0.28125) / 2


@pytest.mark.parametrize("count", [2, 3, 4])
def test_gradients(count):
    check_gradients(loss("sigma: 1.5"), *(normal(3, 8, seed=i) for i in range(count)))


def test_weights_of_another_size():
    with pytest.raises(ShapeError, match="same number of values"):
        make_layer(loss(), (2, 4), (2, 4), (2, 1))
