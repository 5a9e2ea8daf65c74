"""Random NumPy programs give the same values on symbolic arrays."""

import itertools
import math

import numpy as np
import pytest

from pycaffe_lite.symbolic.arrays import Trace
from pycaffe_lite.symbolic.indices import Axis, along, everywhere, reshaped, weighted
from pycaffe_lite.symbolic.scalars import Apply, Inside, Load, Reduction


def number(index, axes):
    def atom(one):
        if isinstance(one, Axis):
            return axes[one.name]
        dividend = number(one.dividend, axes)
        assert dividend >= 0
        return divmod(dividend, one.divisor)[one.is_remainder]

    result = index.constant + sum(factor * atom(one) for one, factor in index.terms.items())
    assert index.low <= result <= index.high
    return result


def values(contents, shape, sources):
    def value(scalar, axes):
        if isinstance(scalar, Apply):
            return float(getattr(np, scalar.function)(*(value(x, axes) for x in scalar.operands)))
        if isinstance(scalar, Inside):
            return all(0 <= number(index, axes) < n for index, n in scalar.conditions)
        if not isinstance(scalar, Load):
            return scalar
        if isinstance(total := scalar.source, Reduction) and total not in sources:
            whole = values(total.contents, total.shape, sources)
            sources[total] = getattr(np, total.function).reduce(whole, total.axes, keepdims=True)
        source, place = sources[scalar.source], [number(index, axes) for index in scalar.place]
        return (
            source[tuple(place)] if all(0 <= i < n for i, n in zip(place, source.shape)) else np.nan
        )

    formula = contents(everywhere(shape))
    cells = (dict(zip("0123456789", cell)) for cell in np.ndindex(shape))
    return np.reshape([value(formula, axes) for axes in cells], shape)


def program(x, rng):
    def key(shape):
        def cut(n):
            start, step = int(rng.integers(n)), int(rng.choice([1, 1, 2, -1, -2]))
            return [slice(None), slice(start, None, step), slice(start, start + 2)][rng.integers(3)]

        return tuple(map(cut, shape))

    x = x + 0
    for _ in range(5):
        match rng.integers(7):
            case 0:
                x = x.transpose(rng.permutation(x.ndim).tolist()).copy()
            case 1:
                side = int(rng.choice([n for n in range(1, 7) if x.size % n == 0]))
                x = x.copy().reshape([(side, -1), (-1, 1, side)][rng.integers(2)])
            case 2:
                x = x[key(x.shape)][..., None].swapaxes(0, -1)
            case 3:
                view = x[key(x.shape)].T
                view *= 2
                view[key(view.shape)] = -1
            case 4:
                x = x - getattr(x, rng.choice(["sum", "max", "mean"]))(-1, keepdims=True) / 2
            case 5:
                x = np.concatenate([x, np.where(x > 0, x, 3)], int(rng.integers(x.ndim)))
            case _:
                x[-1] += x[0] * (x[0] > 0)
    return x


@pytest.mark.parametrize("seed", range(60))
def test_random_programs(seed):
    given = np.random.default_rng(seed).standard_normal((2, 3, 6))
    expected = program(given, np.random.default_rng(seed))
    found = program(Trace().stored("x", given.shape), np.random.default_rng(seed))
    assert found.shape == expected.shape
    np.testing.assert_allclose(values(found.contents(), found.shape, {"x": given}), expected)


@pytest.mark.parametrize("seed", range(20))
def test_division_is_pythons(seed):
    rng = np.random.default_rng(seed)
    index = weighted([along("a", 5), along("b", 4)], rng.integers(-12, 13, 2).tolist())
    index += int(rng.integers(-9, 9))
    for divisor, a, b in itertools.product(range(1, 13), range(5), range(4)):
        found = tuple(number(part, {"a": a, "b": b}) for part in divmod(index, divisor))
        assert found == divmod(number(index, {"a": a, "b": b}), divisor)


def test_folding_and_unfolding_leaves_no_division():
    shape, place = (4, 6, 5, 7), everywhere((4, 6, 5, 7))
    for folded in (24, 35), (4, 6, 35), (math.prod(shape),), (1, 4, 2, 3, 35):
        assert reshaped(reshaped(place, shape, folded), folded, shape) == place


@pytest.mark.parametrize(
    "use",
    [
        bool, float, repr, np.asarray, np.sort, lambda x: x[x > 0], lambda x: x + np.ones(3),
        lambda x: x.astype("float16"), lambda x: x.astype(int) * 2,
        lambda x: x.copy().T.reshape(-1).fill(0),
    ],
)  # fmt: skip
def test_what_a_formula_cannot_do_is_refused(use):
    with pytest.raises((TypeError, ValueError, AttributeError)):
        use(Trace().stored("x", (2, 3)))
