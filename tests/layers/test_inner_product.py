import pytest

from pycaffe_lite.core.errors import DefinitionError, ShapeError
from tests.support.layers import block, check_gradients, make_layer, normal, run_layer

dense = block("InnerProduct", "inner_product_param")


@pytest.mark.parametrize(("transpose", "top"), [("false", [[21.5, 42]]), ("true", [[31.5, 41]])])
def test_values(transpose, top):
    text = dense(f"num_output: 2 transpose: {transpose}")
    assert run_layer(text, [[1, 10]], params=[[[1, 2], [3, 4]], [0.5, -1]]).top.tolist() == top


@pytest.mark.parametrize("fields", ["", "transpose: true", "axis: -1 bias_term: false", "axis: 0"])
def test_gradients(fields):
    check_gradients(dense(f"num_output: 3 {fields}"), normal(2, 4, 5))


def test_multiplications():
    layer, _ = make_layer(dense("num_output: 10"), (3, 512, 1, 1))
    assert layer.multiplications([(3, 512, 1, 1)], [(3, 10)]) == 3 * 512 * 10


def test_errors():
    layer, _ = make_layer(dense("num_output: 2"), (1, 50, 4, 4))
    with pytest.raises(ShapeError, match=r"\(1, 50, 5, 5\) has 1250 .* for 800, .*\(50, 4, 4\)"):
        layer.infer_shapes([(1, 50, 5, 5)])
    with pytest.raises(DefinitionError, match="positive num_output"):
        make_layer(dense(), (1, 4))
