import pytest
from numpy.testing import assert_array_equal

from pycaffe_lite.core.errors import DefinitionError
from tests.support.layers import check_gradients, make_layer, normal, run_layer


def tile(options):
    return f'type: "Tile" tile_param {{ {options} }}'


def test_whole_blocks_are_repeated_and_their_gradients_summed():
    run = run_layer(tile("tiles: 2"), [[1, 2], [3, 4]])
    assert_array_equal(run.top, [[1, 2, 1, 2], [3, 4, 3, 4]])
    assert_array_equal(run.backward([1, 2, 10, 20]).bottoms[0], [[11, 22], [11, 22]])


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gradients(axis):
    check_gradients(tile(f"axis: {axis} tiles: 3"), normal(2, 3, 5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "tiles of 1 or more"),
        ("tiles: -1", "tiles of 1 or more"),
        ("tiles: 2 axis: 2", "axis 2"),
    ],
)
def test_errors(options, message):
    with pytest.raises(DefinitionError, match=message):
        make_layer(tile(options), (2, 3))
