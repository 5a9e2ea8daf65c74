import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pycaffe_lite.core.errors import DataError, DefinitionError, ShapeError
from tests.support.layers import block, check_gradients, make_layer, normal, run_layer

loss = block("SoftmaxWithLoss", "loss_param")
LABELS = [[0, 1, 2], [2, 2, 1]]


@pytest.mark.parametrize(
    ("fields", "terms", "divisor"),
    [
        ("", 6, 6),
        ("ignore_label: 1", 4, 4),
        ("ignore_label: 1 normalization: FULL", 4, 6),
        ("ignore_label: 1 normalization: BATCH_SIZE", 4, 2),
        ("ignore_label: 1 normalization: NONE", 4, 1),
        ("normalize: false", 6, 2),
        ("normalize: false normalization: VALID", 6, 6),
    ],
)
def test_normalisation(fields, terms, divisor):
    top = run_layer(loss(fields), np.zeros((2, 4, 3)), LABELS).top
    assert top == pytest.approx(math.log(4) * terms / divisor)
    check_gradients(loss(fields), normal(2, 4, 3), LABELS)


def test_the_loss_is_capped_but_its_gradient_is_not():
    run = run_layer(loss(), [[0, 1000]], [0])
    assert run.top == pytest.approx(87.3365)
    assert run.backward(2).bottoms[0].tolist() == [[-2, 2]]


def test_the_second_top_holds_probabilities_and_passes_gradients():
    run = run_layer(loss(), [[0, math.log(3)]], [1], tops=2)
    assert_allclose(run.tops[1], [[0.25, 0.75]], rtol=1e-6)
    check_gradients(loss("ignore_label: 2"), normal(2, 4, 3), LABELS, tops=2)


@pytest.mark.parametrize("label", [5, -1, math.nan, math.inf])
def test_a_label_out_of_range_is_an_error(label):
    with pytest.raises(DataError, match=r'layer "subject".*label'):
        run_layer(loss(), np.zeros((2, 5)), [4.9, label])


def test_labels_must_fit():
    with pytest.raises(ShapeError, match=r"holds 2 predictions .* holds 10 labels"):
        make_layer(loss(), (2, 5), (2, 5))
    with pytest.raises(ShapeError, match="same number of items"):
        make_layer(loss(), (2, 5, 3), (3, 2))


def test_label_smoothing():
    run = run_layer(loss("label_smoothing: 0.5"), [[0, math.log(3)]], [1])
    assert run.top == pytest.approx(-0.25 * math.log(0.25) - 0.75 * math.log(0.75))
    check_gradients(loss("label_smoothing: 0.3 ignore_label: 1"), normal(2, 4, 3), LABELS)


def test_label_smoothing_that_cannot_be_used():
    with pytest.raises(DefinitionError, match="label_smoothing is 10; use 0 to 1"):
        make_layer(loss("label_smoothing: 10"), (2, 5), (2,))
    other = block("SigmoidCrossEntropyLoss", "loss_param")("label_smoothing: 0.1")
    with pytest.raises(DefinitionError, match="only SoftmaxWithLoss has it"):
        make_layer(other, (2, 5), (2, 5))
