import pytest

from pycaffe_lite.core.errors import DefinitionError
from tests.support.layers import make_layer, normal, run_layer

X = [[[5, 7], [7, 1]], [[0, 0], [-1, 0]]]


def argmax(options=""):
    return f'type: "ArgMax" argmax_param {{ {options} }}'


@pytest.mark.parametrize(
    ("options", "y"),
    [
        ("", [[[2]], [[3]]]),
        ("top_k: 3", [[[2, 1, 0]], [[3, 1, 0]]]),
        ("top_k: 2 out_max_val: true", [[[2, 1], [7, 7]], [[3, 1], [0, 0]]]),
        ("axis: 1", [[[1, 0]], [[0, 1]]]),
        ("axis: -1 top_k: 2 out_max_val: true", [[[7, 5], [7, 1]], [[0, 0], [0, -1]]]),
    ],
)
def test_ties_go_to_the_higher_index(options, y):
    assert run_layer(argmax(options), X).top.tolist() == y


@pytest.mark.parametrize(("bottom", "top"), [((4,), (4, 1, 1)), ((4, 3, 2, 2), (4, 1, 1, 1))])
def test_the_top_has_the_bottoms_rank_but_at_least_three_axes(bottom, top):
    assert run_layer(argmax(), normal(*bottom)).top.shape == top


@pytest.mark.parametrize(
    ("options", "shape", "message"),
    [
        ("top_k: 0", (2, 3), "top_k is 0"),
        ("top_k: 7", (2, 3, 2), "only 6 values"),
        ("top_k: 3 axis: 0", (2, 3), "only 2 values"),
        ("axis: -3", (2, 3), "axis -3 does not exist"),
        ("", (), "is a scalar"),
    ],
)
def test_errors(options, shape, message):
    with pytest.raises(DefinitionError, match=message):
        make_layer(argmax(options), shape)


@pytest.mark.parametrize("top_k", [3, 40])
@pytest.mark.parametrize("lowest", [-5.0, float("-inf")])
def test_few_and_many_maxima_follow_a_stable_sort(top_k, lowest):
    x = normal(2, 50).round()
    x[1, 1:] = lowest
    expected = [sorted(range(50), key=lambda i: (row[i], i))[::-1][:top_k] for row in x]
    assert run_layer(argmax(f"top_k: {top_k}"), x).top[:, 0].tolist() == expected
