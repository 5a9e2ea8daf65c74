import pytest
from numpy.testing import assert_array_equal

from pycaffe_lite.core.errors import DefinitionError
from tests.support.layers import check_gradients, make_layer, run_layer

EMBED = 'type: "Embed" embed_param { input_dim: 3 num_output: 2 }'


def test_indices_pick_rows_and_repeats_add_their_gradients():
    run = run_layer(EMBED, [[2], [0], [2.9]], params=[[[1, 2], [3, 4], [5, 6]], [10, 20]])
    assert_array_equal(run.top, [[[15, 26]], [[11, 22]], [[15, 26]]])
    weights, bias = run.backward([[[1]], [[10]], [[100]]]).params
    assert_array_equal(weights, [[10, 10], [0, 0], [101, 101]])
    assert_array_equal(bias, [111, 111])


@pytest.mark.parametrize("bias_term", ["true", "false"])
@pytest.mark.parametrize("indices", [[[4, 0, 4], [1, 4, 0]], 3])
def test_gradients(bias_term, indices):
    options = f"input_dim: 5 num_output: 3 bias_term: {bias_term}"
    check_gradients(f'type: "Embed" embed_param {{ {options} }}', indices)


@pytest.mark.parametrize(
    ("options", "missing"), [("input_dim: 3", "num_output"), ("num_output: 3", "input_dim")]
)
def test_both_sizes_are_needed(options, missing):
    with pytest.raises(DefinitionError, match=f"needs {missing} of 1 or more"):
        make_layer(f'type: "Embed" embed_param {{ {options} }}', (2,))
