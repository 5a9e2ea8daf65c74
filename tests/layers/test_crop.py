import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pycaffe_lite.core.errors import ShapeError
from tests.support.layers import check_gradients, make_layer, normal, run_layer

X = np.arange(12).reshape(1, 1, 3, 4)


def crop(options=""):
    return f'type: "Crop" crop_param {{ {options} }}'


@pytest.mark.parametrize(
    ("options", "y"),
    [
        ("", [[0, 1], [4, 5]]),  # not centred
        ("offset: 1", [[5, 6], [9, 10]]),
        ("offset: [0, 2]", [[2, 3], [6, 7]]),
        ("axis: -1 offset: 1", [[1, 2], [5, 6], [9, 10]]),
    ],
)
def test_values(options, y):
    assert_array_equal(run_layer(crop(options), X, np.zeros((5, 5, 2, 2))).top, [[y]])


def test_gradients():
    check_gradients(crop("axis: 1 offset: [1, 0, 2]"), normal(2, 3, 3, 5), normal(1, 2, 2, 3))


@pytest.mark.parametrize(
    ("options", "reference", "message"),
    [
        ("axis: 4", (1, 1, 2, 2), "axis 4 does not exist"),
        ("offset: [0, 0, 0]", (1, 1, 2, 2), "3 offsets, but 2 axes"),
        ("", (2, 2), "fewer axes"),
        ("offset: 2", (1, 1, 2, 2), "on axis 2, offset 2 and size 2 reach past 3"),
    ],
)
def test_errors(options, reference, message):
    with pytest.raises(ShapeError, match=message):
        make_layer(crop(options), X.shape, reference)
