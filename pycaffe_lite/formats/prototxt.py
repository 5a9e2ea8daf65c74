"""A parser for protobuf's text format that remembers the line of each block and field.

Protobuf's own parser forgets lines, stops at the first unknown field, and in Python accepts a
slightly different language from the C++ one that Caffe uses.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.message import Message

from pycaffe_lite.core.errors import FormatError, Where, printable
from pycaffe_lite.formats.scalars import ScalarError, read_scalar, read_untyped
from pycaffe_lite.formats.schema import Field, fields_of
from pycaffe_lite.formats.strings import legible
from pycaffe_lite.formats.tokens import END, NAME, STRING, Tokens

#: The schema nests six deep at most, so this only bounds the blocks that it does not know.
MAX_DEPTH = 32
MAX_LAYERS = 100_000

_CLOSERS = {"{": "}", "<": ">"}
_LAYER_MESSAGES = ("LayerParameter", "V1LayerParameter")
POOLING_SIZES = {"kernel_size": "kernel_shape", "stride": "stride_shape", "pad": "pad_shape"}
_FORKS_ENGINES = ("MKL2017", "MKLDNN")
_SHOWN_CHARACTERS = 100
#: The start of a layer's block, or a comment or a string in which to overlook one.
_LAYER_START = re.compile(r"""#.*|"[^"\n]*"|'[^'\n]*'|\b(layers?)\s*(?::\s*)?[{<]""")


@dataclass
class Unknown:
    """A field that the schema lacks, or a layer `type` that the old enum lacks."""

    name: str
    #: A scalar, or for a block a dict from each name in it to its list of values.
    value: Any
    line: int
    offset: int


@dataclass
class Block:
    """A message, and where its parts stand in the text."""

    #: The field that holds it; empty for the whole file.
    name: str
    message: Any
    line: int | None = None
    #: The first line of each of its own fields.
    lines: dict[str, int] = field(default_factory=dict)
    children: list[Block] = field(default_factory=list)
    unknown: list[Unknown] = field(default_factory=list)

    @property
    def type(self) -> str:
        return self.message.DESCRIPTOR.name

    @property
    def is_layer(self) -> bool:
        return self.type in _LAYER_MESSAGES

    def named(self, name: str) -> list[Block]:
        return [child for child in self.children if child.name == name]

    def walk(self) -> list[Block]:
        """This block and all inside it, outer ones first."""
        blocks = [self]
        for block in blocks:
            blocks += block.children
        return blocks

    def where(self, file: str) -> Where:
        lines: dict[str, int] = {}
        for block in reversed(self.walk()):  # so that a layer's `type` wins over its filler's
            lines |= block.lines
        if not self.is_layer:
            return Where(file, self.line, field_lines=lines)
        layer, kind = self.message, self.message.type
        if self.type == "V1LayerParameter":
            kind = next((str(odd.value) for odd in self.unknown if odd.name == "type"), "")
            if layer.HasField("layer"):
                layer, kind = layer.layer, layer.layer.type
            elif layer.HasField("type"):
                kind = layer.LayerType.Name(layer.type)
        return Where(file, self.line, layer.name, kind, lines)


def parse(text: str, message: Message, file: str) -> Block:
    """Fills `message`. Unknown fields are left in the blocks, for the caller to judge."""
    if text.count("layer") > MAX_LAYERS:  # counting is far quicker than parsing
        counts, where = {"layer": 0, "layers": 0}, Where(file)  # V0 has one inside the other
        for match in _LAYER_START.finditer(text):
            if word := match[1]:
                counts[word] += 1
                check_layer_count(counts[word], where)
    return _Parser(text, file).parse(message)


def check_layer_count(count: int, where: Where) -> None:
    if count > MAX_LAYERS:
        raise FormatError(
            where, f"there are more than {MAX_LAYERS:,} layers, which is the limit; split the net"
        )


def quote_line(text: str, offset: int) -> str:
    """The line around `offset`, as the end of an error message."""
    start = max(text.rfind("\n", 0, offset) + 1, offset - _SHOWN_CHARACTERS // 2)
    line = " ".join(text[start : start + _SHOWN_CHARACTERS].partition("\n")[0].split())
    return f"\n    {printable(legible(line))}" if line else ""


def _is_forks_value(spec: Field, name: str) -> bool:
    """Whether an enum lacks the value only because a fork added it."""
    if spec.message == "Engine":
        return name in _FORKS_ENGINES
    return spec.message == "LayerType" and name not in spec.values


class _Parser:
    def __init__(self, text: str, file: str) -> None:
        self.tokens = Tokens(text)
        self.file = file
        self.open: list[Block] = []
        #: The latest block whose closing brace stands left of its name: its own may be missing.
        self.outdented: Block | None = None

    def parse(self, message: Message) -> Block:
        root = Block("", message)
        self.open.append(root)
        try:
            while self.tokens.kind != END:
                self._field(root)
        except ScalarError as error:
            raise self._error(str(error)) from None
        return root

    def _field(self, block: Block) -> None:
        tokens = self.tokens
        line, offset = tokens.line, tokens.offset
        name = self._name()
        spec = fields_of(block.type).get(name)
        if name == "resize_param" and name in block.lines:  # one fork repeats it
            spec = fields_of(block.type).get("more_resize_param", spec)
        if spec is None:
            self._refuse_misplaced(name, line, offset)
            for value in self._untyped_values(name, len(self.open)):
                block.unknown.append(Unknown(name, value, line, offset))
        elif block.type == "PoolingParameter" and name in POOLING_SIZES:
            self._pooling_sizes(block, spec, line)
        elif name in block.lines and not spec.repeated:
            self._refuse_misplaced(name, line, offset)
            problem = f"{name} is given twice, here and on line {block.lines[name]}; remove one"
            raise self._error(problem, line, offset)
        else:
            block.lines.setdefault(name, line)
            if not tokens.skip(":") and spec.type != "message":
                raise self._error(f'expected ":" after {name}, but found {tokens.describe()}')
            if tokens.text == "[" and not spec.repeated:
                raise self._error(f"{name} takes one value, not a list")
            listed = tokens.text == "["
            for _ in self._elements():
                if listed:
                    line, offset = tokens.line, tokens.offset
                self._value(block, spec, line, offset)
        self._separator()

    def _pooling_sizes(self, block: Block, spec: Field, line: int) -> None:
        """One value goes in the field, and several in the list that has one for each axis."""
        tokens, param, listed = self.tokens, block.message, POOLING_SIZES[spec.name]
        if not tokens.skip(":"):
            raise self._error(f'expected ":" after {spec.name}, but found {tokens.describe()}')
        block.lines.setdefault(spec.name, line)
        sizes = getattr(param, listed).dim
        for _ in self._elements():
            value = read_scalar(tokens, spec)
            if not (sizes or param.HasField(spec.name)) or listed in block.lines:
                setattr(param, spec.name, value)
                continue
            if not sizes:
                sizes.append(getattr(param, spec.name))
                param.ClearField(spec.name)
            sizes.append(value)

    def _name(self) -> str:
        tokens = self.tokens
        if tokens.kind == NAME:
            return tokens.advance()
        if tokens.kind == END:
            raise self._unclosed("before the end of the text")
        if tokens.text == "}" and len(self.open) == 1:
            raise self._error('this "}" closes nothing; remove it, or one before it')
        raise self._error(f"expected the name of a field, but found {tokens.describe()}")

    def _separator(self) -> None:
        if self.tokens.text in (",", ";"):
            self.tokens.advance()

    def _elements(self) -> Iterator[None]:
        """Stops before each value of a field: its only one, or those in `[a, b]`."""
        tokens = self.tokens
        if not tokens.skip("["):
            yield
        elif not tokens.skip("]"):
            yield
            while not tokens.skip("]"):
                if not tokens.skip(","):
                    raise self._error(f'expected "," or "]", but found {tokens.describe()}')
                yield

    def _value(self, block: Block, spec: Field, line: int, offset: int) -> None:
        tokens, message = self.tokens, block.message
        if spec.type == "message":
            slot = getattr(message, spec.name)
            child = Block(spec.name, slot.add() if spec.repeated else slot, line)
            child.message.SetInParent()
            block.children.append(child)
            self._block(child, offset)
        elif spec.message == "LayerType" and tokens.kind == STRING:
            raise self._error('a type in quotes belongs in a "layer" block, not in "layers"')
        elif tokens.kind == NAME and _is_forks_value(spec, tokens.text):
            block.unknown.append(Unknown(spec.name, tokens.advance(), line, offset))
        elif spec.repeated:
            getattr(message, spec.name).append(read_scalar(tokens, spec))
        else:
            setattr(message, spec.name, read_scalar(tokens, spec))

    def _block(self, block: Block, offset: int) -> None:
        tokens = self.tokens
        if tokens.text not in _CLOSERS:
            raise self._error(f'expected "{{" after {block.name}, but found {tokens.describe()}')
        closer = _CLOSERS[tokens.advance()]
        self.open.append(block)
        while tokens.text != closer:
            self._field(block)
        if not block.message.IsInitialized():
            for spec in fields_of(block.type).values():
                if spec.required and spec.name not in block.lines:
                    raise self._error(f"{block.name} needs {spec.name}", block.line, offset)
        if self._column(tokens.offset) < self._column(offset) and tokens.line != block.line:
            self.outdented = block
        self.open.pop()
        tokens.advance()

    def _untyped_values(self, name: str, depth: int) -> list[Any]:
        tokens = self.tokens
        if depth > MAX_DEPTH:
            raise self._error(f"blocks are nested more than {MAX_DEPTH} deep")
        if not tokens.skip(":") and tokens.text not in ("{", "<", "["):
            raise self._error(
                f'expected ":" or "{{" after "{name[:40]}", but found {tokens.describe()}'
            )
        values: list[Any] = []
        for _ in self._elements():
            if tokens.text not in _CLOSERS:
                values.append(read_untyped(tokens, name))
                continue
            closer = _CLOSERS[tokens.advance()]
            inner: dict[str, list[Any]] = {}
            while not tokens.skip(closer):
                key = self._name()
                inner.setdefault(key, []).extend(self._untyped_values(key, depth + 1))
                self._separator()
            values.append(inner)
        return values

    def _refuse_misplaced(self, name: str, line: int, offset: int) -> None:
        """A field that would be right further out usually follows a block that was left open."""
        if not any(name in fields_of(block.type) for block in self.open[:-1]):
            return
        if self._braces_missing:
            raise self._unclosed(f'before "{name}" on line {line}')
        if name in ("layer", "layers"):
            raise self._error(f'"{name}" cannot stand inside "{self.open[-1].name}"', line, offset)

    @functools.cached_property
    def _braces_missing(self) -> bool:
        tokens, depth = Tokens(self.tokens.source), 0
        while tokens.kind != END:
            depth += {"{": 1, "<": 1, "}": -1, ">": -1}.get(tokens.advance(), 0)
        return depth > 0

    def _unclosed(self, when: str) -> FormatError:
        block = self.open[-1]
        if block.line is None:
            return self._error(f'a block is not closed {when}; add the missing "}}"')
        problem = f'the "{block.name}" block that opens here is not closed {when}; add a "}}"'
        inner = self.outdented
        if inner and any(inner is other for other in block.walk()):
            problem += f', probably to "{inner.name}" of line {inner.line}'
        return FormatError(self._where(block.line), problem)

    def _column(self, offset: int) -> int:
        """Counted up to a bound, so that a file on one line still takes linear time."""
        start = max(offset - _SHOWN_CHARACTERS, 0)
        return offset - max(self.tokens.source.rfind("\n", start, offset) + 1, start)

    def _where(self, line: int) -> Where:
        layer = next((block for block in self.open if block.is_layer), None)
        where = layer.where(self.file) if layer else Where(self.file)
        return Where(self.file, line, where.layer or None, where.layer_type)

    def _error(self, problem: str, line: int | None = None, offset: int = 0) -> FormatError:
        if line is None:
            line, offset = self.tokens.line, self.tokens.offset
        return FormatError(self._where(line), problem + quote_line(self.tokens.source, offset))
