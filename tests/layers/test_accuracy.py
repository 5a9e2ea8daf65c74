import math

import pytest

from pycaffe_lite.core.errors import ShapeError
from tests.support.layers import block, make_layer, run_layer

accuracy = block("Accuracy", "accuracy_param")
SCORES = [[3, 2, 1], [3, 2, 1], [1, 2, 3], [1, 3, 2]]


@pytest.mark.parametrize(
    ("fields", "overall", "by_class"),
    [
        ("", 0.5, [0.5, 0.5, 0]),
        ("top_k: 2", 0.75, [0.5, 1, 0]),
        ("top_k: 2 ignore_label: 0", 1, [0, 1, 0]),
    ],
)
def test_values(fields, overall, by_class):
    tops = run_layer(accuracy(fields), SCORES, [0, 1, 0, 1], tops=2).tops
    assert [top.tolist() for top in tops] == [overall, by_class]


@pytest.mark.parametrize("label", [0, 1])
def test_a_tie_counts_against_the_label(label):
    assert run_layer(accuracy(), [[5, 5, 0]], [label]).top == 0
    assert run_layer(accuracy("top_k: 2"), [[5, 5, 0]], [label]).top == 1


def test_a_diverged_net_is_wrong():
    assert run_layer(accuracy(), [[math.nan, math.nan]], [0]).top == 0


def test_no_labels_give_zero():
    assert run_layer(accuracy("ignore_label: 255"), SCORES, [255] * 4).top == 0


def test_errors():
    with pytest.raises(ShapeError, match="top_k is 5, but there are 3 classes"):
        make_layer(accuracy("top_k: 5"), (4, 3), (4,))


@pytest.mark.parametrize("void", [3, 255, -1, math.nan])
def test_a_label_that_is_no_class_is_a_miss(void):
    tops = run_layer(accuracy("top_k: 3"), SCORES, [0, void, 2, 1], tops=2).tops
    assert [top.tolist() for top in tops] == [0.75, [1, 1, 1]]
