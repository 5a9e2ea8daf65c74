import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pycaffe_lite.core.errors import ShapeError
from pycaffe_lite.net.net import TEST, Net
from tests.support.layers import check_gradients
from tests.support.small_nets import layer, run_both_ways, small_net

SHAPE = "parameter_param { shape { dim: [2, 3] } }"


def test_the_top_is_zero_until_the_param_is_written(device):
    net = Net(layer("Parameter", "", "w", SHAPE), TEST)
    assert_array_equal(net.forward()["w"], np.zeros((2, 3)))
    net.params["w"][0].data[...] = [[1], [2]]
    assert_array_equal(net.forward()["w"], [[1, 1, 1], [2, 2, 2]])


def test_a_loss_weight_is_its_gradient(device):
    net = run_both_ways(small_net(layer("Parameter", "", "w", SHAPE + " loss_weight: 3")))
    assert_array_equal(net.params["w"][0].diff, np.full((2, 3), 3))


def test_gradients():
    check_gradients(f'type: "Parameter" {SHAPE}')


def test_a_negative_size_is_an_error():
    with pytest.raises(ShapeError, match=r"Parameter.*negative"):
        small_net(layer("Parameter", "", "w", "parameter_param { shape { dim: -1 } }"))
