"""Separates a JPEG's or a PNG's pixels from its metadata.

OpenCV passes over metadata that is large or damaged, where Pillow refuses the whole file.
"""

from __future__ import annotations

import contextlib
import re
import struct
import zlib
from collections.abc import Iterator

JPEG_START = b"\xff\xd8\xff"
PNG_START = b"\x89PNG\r\n\x1a\n"

#: The next marker that has a length. libjpeg skips stray bytes on the way to it.
_MARKER = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
_START_OF_SCAN, _EXIF = 0xDA, 0xE1
#: The application segments and comments, but for JFIF's and Adobe's, which tell the colour space.
_JPEG_METADATA = {*range(0xE1, 0xEE), 0xEF, 0xFE}
ORIENTATION_TAG = 0x0112
#: The optional chunks that change a PNG's pixels.
_PNG_COLOR_CHUNKS = (b"tRNS", b"gAMA", b"sRGB")


def _jpeg_segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker, start and end of each segment before the pixels."""
    end = 2
    while (found := _MARKER.search(data, end)) and found[1][0] != _START_OF_SCAN:
        end = found.start(2) + max(int.from_bytes(found[2], "big"), 2)
        yield found[1][0], found.start(), end


def bare_jpeg(data: bytes) -> bytes:
    parts, kept_from = [], 0
    for marker, start, end in _jpeg_segments(data):
        if marker in _JPEG_METADATA:
            parts.append(data[kept_from:start])
            kept_from = end
    return b"".join([*parts, data[kept_from:]])


def jpeg_orientation(data: bytes) -> int:
    """EXIF's number for how the image is turned. It is 1, upright, if that cannot be read."""
    for marker, start, end in _jpeg_segments(data):
        if marker == _EXIF and data.startswith(b"Exif\0", start + 4):
            table = data[start + 10 : end]
            order = "<" if table[:2] == b"II" else ">"
            with contextlib.suppress(struct.error):
                (first,) = struct.unpack_from(f"{order}I", table, 4)
                (count,) = struct.unpack_from(f"{order}H", table, first)
                for entry in range(first + 2, first + 2 + 12 * count, 12):
                    tag, value = struct.unpack_from(f"{order}H6xH", table, entry)
                    if tag == ORIENTATION_TAG:
                        return int(value)
            break
    return 1


def bare_png(data: bytes) -> bytes:
    """It also joins the chunks of pixels, so that they are decoded in one call."""
    view, start = memoryview(data), len(PNG_START)
    head: list[bytes | memoryview] = [PNG_START]
    pixels = []
    while start + 8 <= len(data):
        size, kind = struct.unpack_from(">I4s", data, start)
        chunk, start = view[start : start + 12 + size], start + 12 + size
        if kind == b"IEND":
            break
        if kind == b"IDAT":
            pixels.append(chunk[8 : 8 + size])
        elif not pixels and (kind in (b"IHDR", b"PLTE") or _is_color_chunk(kind, chunk)):
            head.append(chunk)
    return b"".join([*head, struct.pack(">I4s", sum(map(len, pixels)), b"IDAT"), *pixels])


def _is_color_chunk(kind: bytes, chunk: memoryview) -> bool:
    """libpng drops one whose checksum is wrong."""
    return kind in _PNG_COLOR_CHUNKS and chunk[-4:] == struct.pack(">I", zlib.crc32(chunk[4:-4]))
