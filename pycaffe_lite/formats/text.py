"""Text files as people's editors save them."""

from __future__ import annotations

import codecs

from google.protobuf.message import Message

from pycaffe_lite.formats.files import MAX_LIST_BYTES, PathLike, read_bytes

# UTF-32's little-endian mark begins with UTF-16's, so it has to come first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# From the stand-ins that "surrogateescape" gives for stray bytes to their Windows-1252 meaning.
_STRAY_BYTES = {
    0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte)
    for byte in range(0x80, 0x100)
}


def read_text(path: PathLike) -> str:
    """The text of a list file; see `decode_text`."""
    return decode_text(read_bytes(path, MAX_LIST_BYTES))


def decode_text(raw: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, without its byte order mark and with plain line feeds."""
    encoding = _wide_encoding(raw)
    text = raw.decode(encoding, "replace") if encoding else decode_name(raw)
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    return text if "\n" in text else text.replace("\r", "\n")


def decode_name(raw: bytes) -> str:
    """UTF-8, with each byte that is not UTF-8 taken as Windows-1252.

    It never fails, so a comment may be in any encoding, and a layer's name in an old encoding is
    the same string in the prototxt as in the weights.
    """
    try:
        return raw.decode("utf-8")
    except UnicodeDecodeError:
        return raw.decode("utf-8", "surrogateescape").translate(_STRAY_BYTES)


def decode_strings(message: Message) -> None:
    """Applies `decode_name` to the strings of a parsed message that protobuf has left as bytes."""
    for field, value in message.ListFields():
        repeated = not isinstance(value, Message | str | bytes)
        if field.type == field.TYPE_MESSAGE:
            for inner in value if repeated else [value]:
                decode_strings(inner)
        elif field.type == field.TYPE_STRING and repeated:
            value[:] = [decode_name(item) if isinstance(item, bytes) else item for item in value]
        elif field.type == field.TYPE_STRING and isinstance(value, bytes):
            setattr(message, field.name, decode_name(value))


def _wide_encoding(raw: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if raw.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows by the zero in every other byte of its ASCII characters.
    even, odd = raw[0:256:2], raw[1:256:2]
    if 0 not in even and 2 * odd.count(0) > len(odd):
        return "utf-16-le"
    if 0 not in odd and 2 * even.count(0) > len(even):
        return "utf-16-be"
    return None
