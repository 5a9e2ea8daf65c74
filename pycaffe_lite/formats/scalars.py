"""The values of prototxt fields that are not blocks."""

from __future__ import annotations

import math
from typing import Any

from pycaffe_lite.core.errors import suggestion
from pycaffe_lite.formats.schema import Field
from pycaffe_lite.formats.strings import PATH_FIELDS, decode_name, decode_path
from pycaffe_lite.formats.tokens import DECIMAL, INTEGER, NAME, STRING, Tokens

_RANGES = {
    "int32": (-(2**31), 2**31 - 1),
    "uint32": (0, 2**32 - 1),
    "int64": (-(2**63), 2**63 - 1),
}
_BOOLEANS = {"true": True, "True": True, "t": True, "false": False, "False": False, "f": False}
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # from here on, a number rounds to infinity


class ScalarError(ValueError):
    """A value does not suit its field. The parser adds the place."""


def read_scalar(tokens: Tokens, field: Field) -> Any:
    if field.type == "string":
        decode = decode_path if field.name in PATH_FIELDS else decode_name
        return decode(_read_bytes(tokens, field.name))
    if field.type == "bytes":
        return _read_bytes(tokens, field.name)
    if field.type in ("float", "double"):
        value = _read_float(tokens, field.name)
        overflows = field.type == "float" and abs(value) >= _FLOAT32_OVERFLOW
        return math.copysign(math.inf, value) if overflows else value
    if field.type == "bool":
        if tokens.kind == INTEGER:
            return bool(_read_integer(tokens, field.name, 0, 1))
        if tokens.text not in _BOOLEANS:
            raise _expected(tokens, field.name, "true or false")
        return _BOOLEANS[tokens.advance()]
    if field.type == "enum":
        return _read_enum(tokens, field)
    return _read_integer(tokens, field.name, *_RANGES[field.type])


def read_untyped(tokens: Tokens, name: str) -> str | bool | int | float:
    """The value of a field that the schema lacks, with the type that its spelling suggests."""
    if tokens.kind == STRING:
        return decode_name(_read_bytes(tokens, name))
    if tokens.kind == NAME:
        word = tokens.advance()
        return _BOOLEANS[word] if len(word) > 1 and word in _BOOLEANS else word
    sign = -1 if tokens.skip("-") else 1
    if tokens.kind == INTEGER:
        return sign * _read_integer(tokens, name, 0, 2**64 - 1)
    return sign * _read_float(tokens, name)


def _read_bytes(tokens: Tokens, name: str) -> bytes:
    if tokens.kind != STRING:
        raise _expected(tokens, name, "text in quotes")
    parts = []
    while tokens.kind == STRING:  # adjacent strings are joined
        try:
            parts.append(tokens.string_bytes())
        except ValueError as error:
            raise ScalarError(f"in {name}, {error}") from None
        tokens.advance()
    return b"".join(parts)


def _read_integer(tokens: Tokens, name: str, low: int, high: int) -> int:
    sign = "-" if tokens.skip("-") else ""
    if tokens.kind != INTEGER:
        raise _expected(tokens, name, "a whole number")
    digits = tokens.text.lower()
    base = 16 if digits.startswith("0x") else 8 if digits.startswith("0") else 10
    if base == 8 and digits.strip("01234567"):
        raise _expected(tokens, name, "a number without a leading zero, which means octal")
    value = int(sign + digits, base) if len(digits) < 100 else high + 1
    if not low <= value <= high:
        raise ScalarError(f"{name} must be from {low} to {high}, but is {sign}{digits[:40]}")
    tokens.advance()
    return value


def _read_float(tokens: Tokens, name: str) -> float:
    sign = -1 if tokens.skip("-") else 1
    text = tokens.text.lower()
    if tokens.kind in (INTEGER, DECIMAL):
        if text.startswith("0x") or (text.startswith("0") and text[1:2].isdigit()):
            raise _expected(tokens, name, "a decimal number without a leading zero")
        text = text.removesuffix("f")
    elif text not in ("inf", "infinity", "nan"):
        raise _expected(tokens, name, "a number")
    tokens.advance()
    return sign * float(text)


def _read_enum(tokens: Tokens, field: Field) -> int:
    if tokens.text in field.values:
        return field.values[tokens.advance()]
    names = ", ".join(field.values)
    if tokens.kind == INTEGER or tokens.text == "-":
        number = _read_integer(tokens, field.name, *_RANGES["int32"])
        if number not in field.values.values():
            raise ScalarError(f"{field.name} needs one of {names}, but found {number}")
        return number
    word = tokens.text.strip("\"'")[:100]
    if tokens.kind == STRING and word in field.values:
        raise ScalarError(f"{field.name} takes {word} without quotes")
    hint = suggestion(word, field.values) if tokens.kind in (NAME, STRING) else ""
    raise ScalarError(f"{_expected(tokens, field.name, f'one of {names}')}{hint}")


def _expected(tokens: Tokens, name: str, wanted: str) -> ScalarError:
    return ScalarError(f"{name} needs {wanted}, but found {tokens.describe()}")
