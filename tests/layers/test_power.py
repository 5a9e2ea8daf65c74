import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pycaffe_lite.core.errors import DefinitionError
from tests.support.layers import check_gradients, make_layer, normal, run_layer


def text(kind, options):
    return f'type: "{kind}" {kind.lower()}_param {{ {options} }}'


@pytest.mark.parametrize(
    ("kind", "options", "x", "y", "slope"),
    [
        ("Power", "scale: 2 shift: 1", [0, -3], [1, -5], [2, 2]),
        ("Power", "power: 2 scale: 2 shift: 1", [0, -3], [1, 25], [4, -20]),
        ("Power", "power: 3", [0, -2], [0, -8], [0, 12]),  # Caffe's slope at 0 is NaN
        ("Power", "power: -0.5", [4], [1 / 2], [-1 / 16]),
        ("Power", "power: 0", [0, np.inf], [1, 1], [0, 0]),
        ("Power", "power: 2 scale: 0 shift: 3", [1, np.inf], [9, 9], [0, 0]),
        ("Exp", "", [0, 1], [1, math.e], [1, math.e]),
        ("Exp", "base: 2 scale: 3 shift: -1", [1], [4], [12 * math.log(2)]),
        ("Log", "", [1, math.e], [0, 1], [1, 1 / math.e]),
        ("Log", "base: 2 scale: 3 shift: 2", [2], [3], [3 / 8 / math.log(2)]),
    ],
)
def test_values_and_slopes(kind, options, x, y, slope):
    run = run_layer(text(kind, options), x)
    assert_allclose(run.top, y, rtol=1e-6)
    assert_allclose(run.backward(1).bottoms[0], slope, rtol=1e-6)


@pytest.mark.parametrize("shape", [(3, 5), ()])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("Power", "scale: -2 shift: 1"),
        ("Power", "power: 0"),
        ("Power", "power: 2 shift: -1"),
        ("Power", "power: -1.5 scale: 0.5 shift: 1"),
        ("Exp", "base: 0.5 scale: 2 shift: 1"),
        ("Log", "base: 10 scale: 2 shift: 1"),
    ],
)
def test_gradients(kind, options, shape):
    check_gradients(text(kind, options), abs(normal(*shape)))


@pytest.mark.parametrize("kind", ["Exp", "Log"])
@pytest.mark.parametrize("base", ["0", "-2", "inf", "nan"])
def test_base_must_be_positive(kind, base):
    with pytest.raises(DefinitionError, match=f"base is {base}; use a positive number"):
        make_layer(text(kind, f"base: {base}"), (2,))


def test_no_logarithm_to_base_one():
    with pytest.raises(DefinitionError, match="base 1"):
        make_layer(text("Log", "base: 1"), (2,))
