import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pycaffe_lite.core.errors import ShapeError
from tests.support.layers import check_gradients, make_layer, normal, run_layer

EUCLIDEAN = 'type: "EuclideanLoss"'
#: Three pairs at the distances 5, 1 and 5.
A, B = [[3, 4], [0, 1], [3, 4]], np.zeros((3, 2))


def contrastive(options=""):
    return f'type: "ContrastiveLoss" contrastive_loss_param {{ {options} }}'


def test_euclidean_by_hand():
    run = run_layer(EUCLIDEAN, [[[1, 2]], [[3, 4]]], [[1, 0], [0, 0]])
    assert run.top == (4 + 9 + 16) / 4
    da, db = run.backward(2).bottoms
    assert_array_equal(da, [[[0, 2]], [[3, 4]]])
    assert_array_equal(db, [[0, -2], [-3, -4]])


def test_euclidean_gradients():
    check_gradients(EUCLIDEAN, normal(3, 2, 5), normal(3, 10))


@pytest.mark.parametrize(
    ("options", "loss", "push"),
    [("margin: 3", 25 + 2**2, 2 / 1.0001), ("margin: 3 legacy_version: true", 25 + 2, 1)],
)
def test_contrastive_by_hand(options, loss, push):
    run = run_layer(contrastive(options), A, B, [1, 0, 0])
    assert_allclose(run.top, loss / 6, rtol=1e-6)
    assert_allclose(run.backward(3).bottoms[0], [[3, 4], [0, -push], [0, 0]], rtol=1e-6)


def test_equal_items_of_a_dissimilar_pair_have_a_zero_gradient():
    run = run_layer(contrastive(), [[1, 2]], [[1, 2]], [0])
    assert run.top == 0.5
    assert_array_equal(run.backward(1).bottoms[0], [[0, 0]])


@pytest.mark.parametrize("options", ["margin: 300", "margin: 90000 legacy_version: true"])
def test_contrastive_gradients(options):
    """The items are far apart, so that the 1e-4 which Caffe adds to a distance does not show."""
    a, b = 100 * normal(6, 4), 100 * normal(6, 4, seed=1)
    check_gradients(contrastive(options), a, b, [0, 1, 0, 0, 1, 0])


@pytest.mark.parametrize(
    ("text", "shapes", "message"),
    [
        (EUCLIDEAN, [(3, 2), (2, 3)], "same number of items"),
        (EUCLIDEAN, [(3, 2), (3,)], "same number of values in each item"),
        (contrastive(), [(3, 2), (3, 4), (3,)], "same number of values in each item"),
        (contrastive(), [(3, 2), (3, 2), (3, 2)], "one label for each of 3 pairs"),
    ],
)
def test_errors(text, shapes, message):
    with pytest.raises(ShapeError, match=message):
        make_layer(text, *shapes)
