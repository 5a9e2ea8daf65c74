import pytest

from pycaffe_lite.core.errors import DefinitionError, ShapeError
from tests.support.layers import block, check_gradients, make_layer, normal, run_layer

eltwise = block("Eltwise", "eltwise_param")
BOTTOMS = [1, 0, 5], [1, 4, 2], [1, 4, 7]


@pytest.mark.parametrize(
    ("fields", "top"),
    [
        ("", [3, 8, 14]),
        ("coeff: [2, -1, 1]", [2, 0, 15]),
        ("operation: PROD", [1, 0, 70]),
        ("operation: MAX coeff: [9, 9, 9]", [1, 4, 7]),
    ],
)
def test_values_and_gradients(fields, top):
    assert run_layer(eltwise(fields), *BOTTOMS).top.tolist() == top
    check_gradients(eltwise(fields), *[normal(2, 5, seed=seed) for seed in range(3)])


def test_a_tie_goes_to_bottom_1():
    diffs = run_layer(eltwise("operation: MAX"), *BOTTOMS).backward(1).bottoms
    assert [diff.tolist() for diff in diffs] == [[0, 0, 0], [1, 1, 0], [0, 0, 1]]


def test_the_product_has_a_gradient_at_zero():
    run = run_layer(eltwise("operation: PROD stable_prod_grad: false"), *BOTTOMS)
    assert run.backward(1).bottoms[0].tolist() == [1, 16, 14]


def test_errors():
    with pytest.raises(ShapeError, match=r'"x0" of shape \(2, 3\) and .*"x1" of shape \(2, 1\)'):
        make_layer(eltwise(), (2, 3), (2, 1))
    with pytest.raises(DefinitionError, match="1 coeff for 2 bottoms"):
        make_layer(eltwise("coeff: 2"), (2,), (2,))
    with pytest.raises(DefinitionError, match="PROD takes no coeff"):
        make_layer(eltwise("operation: PROD coeff: [1, 1]"), (2,), (2,))


def test_a_sum_of_one_bottom_multiplies_by_its_coeff():
    text = 'type: "Eltwise" eltwise_param { coeff: 0.625 }'
    assert run_layer(text, [[2, -8]]).top.tolist() == [[1.25, -5]]
    check_gradients(text, normal(2, 3))
    with pytest.raises(DefinitionError, match="at least 2 bottoms"):
        run_layer('type: "Eltwise"', [[2, -8]])
