"""HEIC, in which phones store photos. OpenCV does not read it, and we need the `heic` extra."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
ADVICE = 'is a HEIC photo; to read those, pip install "pycaffe-lite[heic]"'


def is_heic(data: bytes) -> bool:
    return data[4:8] == b"ftyp" and data[8:12] in _BRANDS


def open_heic(data: bytes) -> ImageFile:
    """The photo comes upright. Pillow's own list of formats is the user's, and stays as it is."""
    from pillow_heif import HeifImageFile

    return HeifImageFile(io.BytesIO(data))  # type: ignore[no-untyped-call]
