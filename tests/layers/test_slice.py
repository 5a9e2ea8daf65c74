import pytest

from pycaffe_lite.core.errors import DefinitionError
from tests.support.layers import check_gradients, make_layer, normal, run_layer

X = [[0, 1, 2, 3], [4, 5, 6, 7]]


def cut(options=""):
    return f'type: "Slice" slice_param {{ {options} }}'


@pytest.mark.parametrize(
    ("options", "parts"),
    [
        ("", [[[0, 1], [4, 5]], [[2, 3], [6, 7]]]),
        ("slice_dim: 0", [X[:1], X[1:]]),
        ("axis: -1 slice_point: [1, 3]", [[[0], [4]], [[1, 2], [5, 6]], [[3], [7]]]),
        ("slice_point: 4", [X, [[], []]]),
    ],
)
def test_values(options, parts):
    assert [top.tolist() for top in run_layer(cut(options), X, tops=len(parts)).tops] == parts


@pytest.mark.parametrize(("options", "tops"), [("", 1), ("", 3), ("axis: 2 slice_point: 2", 2)])
def test_gradients(options, tops):
    check_gradients(cut(options), normal(2, 3, 5), tops=tops)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("axis: 1 slice_dim: 1", "keep only axis"),
        ("slice_dim: 2", "slice_dim 2 does not exist"),
        ("", "does not divide into 3 equal tops"),
        ("slice_point: 1", "make 2 parts, but there are 3 tops"),
        ("slice_point: [2, 2]", "positions, not sizes"),
        ("slice_point: [0, 2]", "rise from above 0"),
        ("slice_point: [2, 5]", "slice point 5 is past the end"),
    ],
)
def test_errors(options, message):
    with pytest.raises(DefinitionError, match=message):
        make_layer(cut(options), (2, 4), tops=3)
