import pytest

from pycaffe_lite.core.errors import DefinitionError, ShapeError
from tests.support.layers import block, check_gradients, make_layer, normal, run_layer

concat = block("Concat", "concat_param")


def test_values():
    assert run_layer(concat(), [[1], [2]], [[3, 4], [5, 6]]).top.tolist() == [[1, 3, 4], [2, 5, 6]]
    assert run_layer(concat("concat_dim: 0"), [1], [], [2, 3]).top.tolist() == [1, 2, 3]


def test_gradients():
    check_gradients(concat("axis: -2"), normal(2, 3, 2), normal(2, 1, 2), normal(2, 2, 2))


def test_errors():
    with pytest.raises(ShapeError, match=r'"x1" of shape \(2, 3, 5\) may differ only along axis 1'):
        make_layer(concat(), (2, 3, 4), (2, 3, 5))
    with pytest.raises(ShapeError, match="may differ only along axis 1"):
        make_layer(concat(), (2, 3), (2,))
    with pytest.raises(ShapeError, match="concat_dim 2 does not exist"):
        make_layer(concat("concat_dim: 2"), (2, 3))
    with pytest.raises(DefinitionError, match="not both"):
        make_layer(concat("axis: 1 concat_dim: 1"), (2, 3))
