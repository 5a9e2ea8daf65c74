"""Turns a formula that is written in `np.*` calls into C, by running it once on symbols."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

#: The intrinsics keep the compiler from fusing two operations, so each rounds as NumPy's does.
_FLOATS = {
    "add": "__fadd_rn({}, {})",
    "subtract": "__fsub_rn({}, {})",
    "multiply": "__fmul_rn({}, {})",
    "divide": "__fdiv_rn({}, {})",
    "maximum": "fmaxf({}, {})",
    "minimum": "fminf({}, {})",
    "floor": "floorf({})",
    "rint": "rintf({})",
    "where": "{} ? {} : {}",
}
_TRUTHS = {
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "less": "{} < {}",
    "bitwise_or": "{} || {}",
}


class Listing:
    """The C statements for all that has been computed from its symbols."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def symbol(self, expression: str, *operands: Any) -> Symbol:
        """`expression` has a `{}` for each operand. The same one is computed only once."""
        text = expression.format(*map(_spelled, operands))
        return Symbol(self, self._names.setdefault(text, f"v{len(self._names)}"))

    def code(self, results: Mapping[str, Symbol]) -> str:
        """One line, for a #define, that ends by assigning each result to its C variable."""
        lines = [f"const auto {name} = {text};" for text, name in self._names.items()]
        return " ".join([*lines, *(f"{target} = {s.name};" for target, s in results.items())])


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """A float or a truth value in a kernel."""

    def __init__(self, listing: Listing, name: str) -> None:
        self._listing, self.name = listing, name

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Symbol:
        return self.__array_function__(ufunc, (), operands, options)

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Symbol:
        return self._listing.symbol((_FLOATS | _TRUTHS)[function.__name__], *operands)

    def __bool__(self) -> bool:
        raise TypeError("a symbol has no value to branch on; use np.where")


def _spelled(operand: Any) -> str:
    return operand.name if isinstance(operand, Symbol) else f"{float(np.float32(operand)).hex()}f"
