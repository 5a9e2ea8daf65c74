import math

import pytest
from numpy.testing import assert_allclose

from pycaffe_lite.core.errors import ShapeError
from tests.support.layers import check_gradients, make_layer, normal, run_layer

LN3 = math.log(3)


def loss(options=""):
    return f'type: "SigmoidCrossEntropyLoss" loss_param {{ {options} }}'


@pytest.mark.parametrize(
    ("options", "divisor"),
    [
        ("", 2),
        ("normalization: VALID", 3),
        ("normalization: FULL", 4),
        ("normalization: NONE", 1),
        ("normalize: true", 3),
    ],
)
def test_by_hand(options, divisor):
    run = run_layer(loss(f"ignore_label: -1 {options}"), [[LN3, LN3], [0, 5]], [[1, 0], [0.5, -1]])
    assert_allclose(run.top, -math.log(3 / 4 * 1 / 4 * 1 / 2) / divisor, rtol=1e-6)
    assert_allclose(run.backward(divisor).bottoms[0], [[-1 / 4, 3 / 4], [0, 0]], atol=1e-6)


def test_large_scores_keep_their_precision():
    assert_allclose(run_layer(loss(), [[20]], [[1]]).top, math.exp(-20), rtol=1e-5)
    assert run_layer(loss(), [[-1000]], [[1]]).top == 1000


@pytest.mark.parametrize("options", ["", "ignore_label: 1 normalization: VALID"])
def test_gradients(options):
    check_gradients(loss(options), normal(2, 3, 1), [[0, 0.3, 1], [1, 0.9, 0]])


def test_each_score_needs_a_target():
    with pytest.raises(ShapeError, match="a target between 0 and 1 for each score"):
        make_layer(loss(), (2, 3), (2,))
