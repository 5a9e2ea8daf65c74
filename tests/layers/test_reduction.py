import pytest

from pycaffe_lite.core.errors import ShapeError
from tests.support.layers import check_gradients, make_layer, normal, run_layer


def reduction(options):
    return f'type: "Reduction" reduction_param {{ {options} }}'


@pytest.mark.parametrize(
    ("options", "y"),
    [
        ("", 6),
        ("operation: ASUM", 10),
        ("operation: SUMSQ axis: 1", [5, 25]),
        ("operation: MEAN axis: 1 coeff: -2", [1, -7]),  # every axis from 1 goes
        ("axis: -1", [[1, -2], [3, 4]]),
    ],
)
def test_values(options, y):
    assert run_layer(reduction(options), [[[1], [-2]], [[3], [4]]]).top.tolist() == y


@pytest.mark.parametrize("operation", ["SUM", "ASUM", "SUMSQ", "MEAN"])
@pytest.mark.parametrize("axis", [0, -2])
def test_gradients(operation, axis):
    check_gradients(reduction(f"operation: {operation} axis: {axis} coeff: 1.5"), normal(2, 3, 5))


def test_axis_must_exist():
    with pytest.raises(ShapeError, match="axis 2 does not exist"):
        make_layer(reduction("axis: 2"), (2, 3))
