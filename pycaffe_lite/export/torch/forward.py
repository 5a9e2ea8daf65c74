"""Lays expressions out as the body of `forward`, with as few variables as a person would use."""

from __future__ import annotations

import heapq
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pycaffe_lite.graph.dag import Value

#: A longer expression is not put inside another.
_LONGEST_NESTED = 64
_CALL_OF_ONE = re.compile(r"[\w.]+\(\{0\}(, [^{]*)?\)")


@dataclass
class Statement:
    targets: list[Value]
    #: With {0}, {1}... for the operands.
    expression: str
    operands: list[Value]
    #: Whether it reads well around the statement before it, as an activation does.
    wraps: bool = False


def body(
    statements: Sequence[Statement], names: Mapping[Value, str], results: Sequence[Value]
) -> list[str]:
    """Values without one of `names` take x, x1, x2..., which are used again, and so free memory."""
    statements = _nested(_needed(statements, results), results)
    last_use = {value: at for at, s in enumerate(statements) for value in s.operands}
    names, numbers = dict(names), dict[Value, int]()
    free: list[int] = []
    lines = []
    for at, statement in enumerate(statements):
        expression = statement.expression.format(*(names[value] for value in statement.operands))
        for value in statement.operands:
            if last_use[value] == at and value in numbers:
                heapq.heappush(free, numbers.pop(value))
        for value in statement.targets:
            if value in last_use and value not in names:
                numbers[value] = heapq.heappop(free) if free else len(numbers)
                names[value] = f"x{numbers[value] or ''}"
        targets = ", ".join(names.get(value, "_") for value in statement.targets)
        lines.append(f"{targets} = {expression}")
    return [*lines, f"return {', '.join(names[value] for value in results)}"]


def _needed(statements: Sequence[Statement], results: Sequence[Value]) -> list[Statement]:
    live, kept = set(results), []
    for statement in reversed(statements):
        if live.intersection(statement.targets):
            kept.append(statement)
            live.update(statement.operands)
    return kept[::-1]


def _nested(statements: Sequence[Statement], results: Sequence[Value]) -> list[Statement]:
    """`x = f(x)` and `x = g(x)` become `x = g(f(x))`."""
    readers = Counter([*results, *(value for s in statements for value in s.operands)])
    kept: list[Statement] = []
    for outer in statements:
        if (
            kept
            and outer.wraps
            and _CALL_OF_ONE.fullmatch(outer.expression)
            and (inner := kept[-1]).targets == outer.operands
            and len(inner.targets) == readers[inner.targets[0]] == 1
            and len(inner.expression) <= _LONGEST_NESTED
        ):
            whole = outer.expression.format(inner.expression)
            kept[-1] = Statement(outer.targets, whole, inner.operands)
        else:
            kept.append(outer)
    return kept
