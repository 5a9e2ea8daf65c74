"""Draws an image's objects on it."""

from __future__ import annotations

import colorsys
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pycaffe_lite.core.arrays import HostArray
from pycaffe_lite.core.errors import printable, warn
from pycaffe_lite.data.images import Pixels

#: Hues that are this far apart stay apart, however many classes there are.
_GOLDEN_RATIO = 0.618
_LONGEST_NAME = 40


def draw_boxes(
    pixels: Pixels, rows: HostArray, names: Mapping[int, str], font_file: str | None = None
) -> Pixels:
    """A row is label, score, xmin, ymin, xmax and ymax. The first ends up on top."""
    image = Image.fromarray(np.ascontiguousarray(pixels))
    pen, size = ImageDraw.Draw(image), max(round(max(image.size) / 45), 11)
    font = ImageFont.truetype(font_file, size) if font_file else ImageFont.load_default(size)
    for label, score, *box in rows[::-1].tolist():
        (left, right), (top, bottom) = sorted(box[::2]), sorted(box[1::2])
        colour = tuple(
            round(255 * c) for c in colorsys.hsv_to_rgb(label * _GOLDEN_RATIO % 1, 0.6, 1)
        )
        pen.rectangle((left, top, right, bottom), outline=colour, width=max(size // 6, 1))
        name = printable(names[int(label)][:_LONGEST_NAME])
        if not all(_can_draw(font, letter) for letter in name):
            warn(None, f'the font lacks letters of "{name}"; name one that has them with -font')
            name = f"class {label:.0f}"
        text, height = f" {name} {score:.2f} ", round(1.3 * size)
        width = pen.textlength(text, font)
        left, top = max(min(left, image.width - width), 0), max(top - height, 0)
        pen.rectangle((left, top, left + width, top + height), fill=colour)
        pen.text((left, top), text, "black", font)
    return np.asarray(image)


def _can_draw(font: ImageFont.FreeTypeFont | ImageFont.ImageFont, letter: str) -> bool:
    """A font draws all letters that it lacks alike."""
    return letter.isascii() or bytes(font.getmask(letter)) != bytes(font.getmask("\uffff"))
