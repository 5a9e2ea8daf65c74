"""The words of protobuf's text format, as its C++ library reads them."""

from __future__ import annotations

import re
import unicodedata

from pycaffe_lite.core.errors import printable
from pycaffe_lite.formats.strings import legible

NAME, INTEGER, DECIMAL, STRING, SYMBOL, END = (
    "name",
    "integer",
    "decimal",
    "string",
    "symbol",
    "end",
)

# Blanks include the invisible characters that come along when text is pasted from a web page. The
# pattern matches at every position, so it never backtracks into them.
_TOKEN = re.compile(
    r"""
    (?: [\s\u200b-\u200f\u2060\ufeff]+ | \#[^\n]* )*
    (?: (?P<name>    [A-Za-z_][A-Za-z0-9_]* )
      | (?P<integer> (?:0[xX][0-9a-fA-F]+|[0-9]+) (?![A-Za-z0-9_.]) )
      | (?P<decimal> (?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+) (?:[eE][+-]?[0-9]+)? [fF]? (?![A-Za-z0-9_.]) )
      | (?P<string>  "[^"\\\n]*(?:\\.[^"\\\n]*)*" | '[^'\\\n]*(?:\\.[^'\\\n]*)*' )
      | (?P<symbol>  // | /\* | [0-9.][A-Za-z0-9_.]* | . )
      | (?P<end>     \Z ) )
    """,
    re.VERBOSE,
)
_ESCAPE = re.compile(
    rb"\\(?:([0-7]{1,3})|[xX]([0-9a-fA-F]{1,2})|((?:u[0-9a-fA-F]{4}(?:\\u[0-9a-fA-F]{4})*))"
    rb"|U(00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4})|(.))",
    re.DOTALL,
)
_SHORT_ESCAPES = dict(zip(b"abfnrtv\\?'\"", b"\a\b\f\n\r\t\v\\?'\""))
_CURLY_QUOTES = "\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb"


class Tokens:
    """A cursor over the text. `kind`, `text`, `line` and `offset` describe the current token."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._matches = _TOKEN.finditer(legible(source))
        self.kind, self.text, self.line, self.offset = SYMBOL, "", 1, 0
        self.advance()

    def advance(self) -> str:
        """Moves on, and returns the text of the token that it leaves."""
        left = self.text
        if self.kind != END:
            match = next(self._matches)
            self.kind = kind = match.lastgroup or END
            self.text, offset = match[kind], match.start(kind)
            self.line += self.source.count("\n", self.offset, offset)
            self.offset = offset
        return left

    def skip(self, symbol: str) -> bool:
        """Moves past `symbol` if that is the current token."""
        if self.text != symbol:
            return False
        self.advance()
        return True

    def string_bytes(self) -> bytes:
        """What the current token, a quoted string, stands for. A bad escape is a ValueError."""
        inside = self.source[self.offset + 1 : self.offset + len(self.text) - 1]
        return _ESCAPE.sub(_escaped_bytes, inside.encode(errors="surrogateescape"))

    def describe(self) -> str:
        """The current token, for "found ...", with advice if it is a known slip."""
        text = self.text
        if self.kind == END:
            return "the end of the text"
        if text in ("//", "/*"):
            return f'"{text}"; comments start with #'
        if text in ('"', "'"):
            return "a quote that is not closed on its line"
        if text in _CURLY_QUOTES:
            return f"the curly quote {text}; replace curly quotes by straight ones"
        if self.kind == SYMBOL and not (text.isascii() and text.isprintable()):
            return f"the character U+{ord(text):04X} ({unicodedata.name(text, 'a control code')})"
        shown = printable(text if len(text) <= 40 else f"{text[:40]}...")
        return shown if self.kind == STRING else f'"{shown}"'


def _escaped_bytes(match: re.Match[bytes]) -> bytes:
    octal, hexadecimal, units, code_point, letter = match.groups()
    if octal or hexadecimal:
        return bytes([int(octal, 8) & 0xFF if octal else int(hexadecimal, 16)])
    if units:  # UTF-16 code units, so that a surrogate pair makes one character
        digits = units[1:].replace(b"\\u", b"").decode()
        return bytes.fromhex(digits).decode("utf-16-be", "replace").encode()
    if code_point:
        return chr(int(code_point, 16)).encode(errors="replace")
    if letter[0] not in _SHORT_ESCAPES:
        shown = printable(match[0].decode(errors="replace"))
        raise ValueError(f"{shown} is not an escape; in a path, write / or \\\\ for each \\")
    return bytes([_SHORT_ESCAPES[letter[0]]])
