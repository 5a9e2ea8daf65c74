import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.layers import check_gradients, normal, run_layer


def mvn(options=""):
    return f'type: "MVN" mvn_param {{ {options} }}'


@pytest.mark.parametrize(
    ("options", "y"),
    [
        ("", [-1, 1, -1, 1]),
        ("eps: 1", [-1 / 2, 1 / 2, -3 / 4, 3 / 4]),  # eps is outside the root
        ("normalize_variance: false", [-1, 1, -3, 3]),
        ("across_channels: true", np.array([-3, -1, -1, 5]) / 3),
    ],
)
def test_values(options, y):
    top = run_layer(mvn(options), [[[0, 2], [2, 8]]]).top
    assert top.shape == (1, 2, 2, 1)
    assert_allclose(top.ravel(), y, rtol=1e-6)


@pytest.mark.parametrize("shape", [(2, 3, 5), (1, 2, 2, 3, 2)])
@pytest.mark.parametrize(
    "options", ["", "eps: 0.5", "across_channels: true", "normalize_variance: false"]
)
def test_gradients(options, shape):
    check_gradients(mvn(options), normal(*shape))


def test_a_constant_map_gives_zeros_and_a_finite_gradient():
    run = run_layer(mvn("eps: 0.5"), [[[7, 7]]])
    assert_array_equal(run.top.ravel(), [0, 0])
    assert_array_equal(run.backward([[[[3], [1]]]]).bottoms[0], [[[2, -2]]])


def test_rounding_in_the_mean_of_a_constant_map_is_not_magnified():
    maps = np.broadcast_to(normal(1, 20, 1, 1), (1, 20, 3, 7))
    assert not run_layer(mvn(), maps).top.any()
