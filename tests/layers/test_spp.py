import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pycaffe_lite.core import randomness
from pycaffe_lite.core.errors import DefinitionError
from tests.support.layers import check_gradients, make_layer, normal, run_layer
from tests.support.small_nets import layer, run_both_ways, small_net

MAP = np.arange(16).reshape(1, 1, 4, 4)


def spp(height, pool="MAX"):
    return f'type: "SPP" spp_param {{ pyramid_height: {height} pool: {pool} }}'


def test_levels_are_joined_with_all_channels_of_one_before_the_next():
    top = run_layer(spp(2), np.concatenate([MAP, MAP + 100], axis=1)).top
    assert_array_equal(top, [[15, 115, 5, 7, 13, 15, 105, 107, 113, 115]])


def test_average_counts_the_padding():
    top = run_layer(spp(2, "AVE"), np.ones((1, 1, 3, 3))).top
    assert_allclose(top, [[1, 1 / 4, 2 / 4, 2 / 4, 1]])


def test_one_level_keeps_four_axes():
    assert_array_equal(run_layer(spp(1, "AVE"), MAP).top, [[[[7.5]]]])


def test_the_top_does_not_depend_on_the_size_of_the_maps(device):
    net = small_net(layer("SPP", "x", "y", "spp_param { pyramid_height: 3 }"), x=MAP)
    net.blobs["x"].reshape(2, 1, 11, 8)
    y = net.forward(x=np.full((2, 1, 11, 8), -3))["y"]
    assert_array_equal(y, np.full((2, 21), -3))


def test_stochastic_levels_each_draw_a_cell_and_send_the_gradient_there(device):
    randomness.set_random_seed(1)
    x = np.tile(MAP + 1, (50, 1, 1, 1))
    pyramid = layer("SPP", "x", "y", "spp_param { pyramid_height: 2 pool: STOCHASTIC }")
    net = run_both_ways(small_net(pyramid, x=x), y=1)
    drawn = net.blobs["y"].data.astype(int) - 1
    assert set(drawn[:, 1]) == {0, 1, 4, 5}
    expected = [np.bincount(cells, minlength=16) for cells in drawn]
    assert_array_equal(net.blobs["x"].diff.reshape(50, 16), expected)


@pytest.mark.parametrize("pool", ["MAX", "AVE"])
@pytest.mark.parametrize("height", [1, 3])
def test_gradients(height, pool):
    check_gradients(spp(height, pool), normal(2, 2, 7, 11))


def test_gradients_of_the_stochastic_mean():
    check_gradients(spp(2, "STOCHASTIC"), abs(normal(2, 2, 4, 6)), phase="TEST")


@pytest.mark.parametrize(
    ("text", "shape", "message"),
    [
        ('type: "SPP"', (1, 1, 4, 4), "pyramid_height of 1 or more"),
        (spp(2), (1, 4, 4), r"must be \(N, C, H, W\)"),
        (spp(2), (1, 1, 0, 4), "H and W above 0"),
        (spp(3), (1, 1, 8, 5), r"8x5 cannot be cut into 4x4 bins.*pyramid_height of 2"),
        (spp(4_000_000_000), (1, 1, 4, 4), "8x8 bins"),
        (spp(2, "STOCHASTIC"), (1, 1, 3, 4), "STOCHASTIC takes no padding"),
    ],
)
def test_errors(text, shape, message):
    with pytest.raises(DefinitionError, match=message):
        make_layer(text, shape)
