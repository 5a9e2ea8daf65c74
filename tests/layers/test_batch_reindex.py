import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pycaffe_lite.core.errors import DataError, ShapeError
from tests.support.layers import check_gradients, make_layer, normal, run_layer
from tests.support.small_nets import layer, small_net

REINDEX = 'type: "BatchReindex"'


def test_repeated_items_add_their_gradients():
    run = run_layer(REINDEX, [[1, 2], [3, 4], [5, 6]], [2, 0, 2])
    assert_array_equal(run.top, [[5, 6], [1, 2], [5, 6]])
    assert_array_equal(run.backward([[1], [10], [100]]).bottoms[0], [[10, 10], [0, 0], [101, 101]])


def test_gradients():
    check_gradients(REINDEX, normal(4, 3, 2), [3, 3, 0, 1, 3])


@pytest.mark.parametrize("index", [3, -1, np.nan])
def test_index_out_of_range(index, device):
    net = small_net(layer("BatchReindex", "x index", "y"), x=normal(3, 2), index=[0, index])
    with pytest.raises(DataError, match=rf"BatchReindex.*index {index}"):
        net.forward()


@pytest.mark.parametrize(
    ("shapes", "message"),
    [([(3, 2), (3, 1)], "one axis"), ([(), (1,)], "no items"), ([(0, 2), (1,)], "no items")],
)
def test_errors(shapes, message):
    with pytest.raises(ShapeError, match=message):
        make_layer(REINDEX, *shapes)
