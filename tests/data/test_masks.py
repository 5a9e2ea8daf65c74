"""A mask gives the numbers that its file stores, however it was saved."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pycaffe_lite.core.errors import DataError
from pycaffe_lite.data.masks import read_class_mask, read_mask

PATTERN = np.arange(35).reshape(5, 7) % 4
#: The first eight of Pascal VOC's colours. The last is grey.
VOC = [128 * (index >> bit & 1) for index in range(8) for bit in range(3)]


def read(image, name, **options):
    image.save(name, **options)
    return read_class_mask(name).values[:, :, 0]


def with_palette(indices, palette):
    image = Image.fromarray(np.uint8(indices))
    image.putpalette(palette)
    return image


def greys(*levels):
    return np.repeat(levels, 3).tolist()


def png(width, depth, color_type, rows):
    def chunk(kind, data):
        return (
            struct.pack(">I4s", len(data), kind) + data + zlib.crc32(kind + data).to_bytes(4, "big")
        )

    header = struct.pack(">IIBBBBB", width, len(rows), depth, color_type, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize("classes", [[0, 1, 2, 255], [0, 255, 0, 255], [7, 7, 7, 7]])
@pytest.mark.parametrize("ending", ["png", "tif", "bmp", "gif", "pgm", "webp", "jp2"])
def test_grey_levels_stay_what_they_are(ending, classes):
    values = np.uint8(classes)[PATTERN]
    assert (read(Image.fromarray(values), f"m.{ending}", lossless=True) == values).all()


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA"])
@pytest.mark.parametrize("ending", ["png", "tif"])
def test_grey_in_several_channels(ending, mode):
    image = Image.fromarray(np.uint8(PATTERN)).convert(mode)
    if "A" in mode:
        image.putalpha(Image.fromarray(np.uint8(PATTERN > 0) * 100))
    assert (read(image, f"m.{ending}") == PATTERN).all()


@pytest.mark.parametrize(
    ("ending", "dtype", "void"),
    [
        *[(ending, "<u2", 65535) for ending in ("png", "tif", "jp2")],
        ("pgm", "i4", 65535),  # which Pillow writes in 16 bits
        ("tif", ">u2", 300),
        ("tif", "i4", -1),
        ("tif", "f4", 255),
    ],
)
def test_deep_masks(ending, dtype, void):
    values = np.array([0, 1, 2, void], dtype)[PATTERN]
    assert (read(Image.fromarray(values), f"m.{ending}") == values).all()


@pytest.mark.parametrize("ending", ["png", "tif", "bmp"])
def test_one_bit(ending):
    assert (read(Image.fromarray(PATTERN > 1), f"m.{ending}") == (PATTERN > 1)).all()


@pytest.mark.parametrize(
    "content",
    [
        png(4, 2, 0, [bytes([0b00011011])]),
        png(4, 4, 0, [bytes([0x01, 0x23])]),
        b"P5 4 1 3 \0\1\2\3",
        b"P2 4 1 20 0 1 2 3 ",
        b"P5 4 1 1000 \0\0\0\1\0\2\0\3",
        b"P6 4 1 3 \0\0\0\1\1\1\2\2\2\3\3\3",
    ],
)
def test_depths_that_viewers_stretch(content):
    Path("m").write_bytes(content)
    assert read_class_mask("m").values.ravel().tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("classes", [[0, 7, 0, 7], [7, 7, 7, 7], [0, 6, 7, 255]])
@pytest.mark.parametrize("ending", ["png", "tif", "bmp", "gif"])
def test_a_palette_gives_indices_even_where_its_colours_are_grey(ending, classes):
    indices = np.array(classes)[PATTERN]
    image = with_palette(indices, VOC + [224, 224, 192] * 248)
    assert (read(image, f"m.{ending}", optimize=False) == indices).all()


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ((0, 85, 170, 255), [0, 1, 2, 3]),  # a person's, to see the classes
        ((0, 85, 170, 255, *[0] * 252), [0, 1, 2, 3]),
        ((0, 200, 50, 100, 150), [0, 1, 2, 3]),
        ((255, 0, 2, 1), [255, 0, 2, 1]),  # an optimiser's, of a grey image
        ((0, 12, 15, 255), [0, 12, 15, 255]),
    ],
)
@pytest.mark.parametrize("ending", ["png", "tif", "bmp"])
def test_a_palette_of_greys(ending, levels, expected):
    image = with_palette(PATTERN, greys(*levels))
    assert (read(image, f"m.{ending}") == np.take(expected, PATTERN)).all()


def test_classes_that_only_alpha_shows():
    image = Image.new("RGB", (7, 5))
    image.putalpha(Image.fromarray(np.uint8(PATTERN)))
    assert (read(image, "m.png") == PATTERN).all()


@pytest.mark.parametrize("ending", ["jpg", "webp"])
def test_lossy_masks_are_recovered_or_refused(ending):
    disc = np.hypot(*np.ogrid[-32:32, -32:32]) < 20
    assert (read(Image.fromarray(np.uint8(disc * 255)), "m.jpg") == disc * 255).all()
    with_void = disc * 3
    with_void[:8, :8] = 255
    for values in disc * 3, with_void:
        with pytest.raises(DataError, match=rf"m\.{ending} are compressed with loss"):
            read(Image.fromarray(np.uint8(values)), f"m.{ending}")


def test_what_holds_no_classes_is_named():
    with pytest.raises(DataError, match=r"m\.tif .*fractions"):
        read(Image.fromarray(np.float32(PATTERN / 2)), "m.tif")
    Path("m.png").write_bytes(png(1, 16, 2, [b"\0\1" * 3]))
    with pytest.raises(DataError, match=r"m\.png .*several channels of 16 bits"):
        read_class_mask("m.png")
    Image.new("RGB", (2, 2), (1, 2, 3)).save("m.png")
    assert read_mask("m.png").values[0, 0].tolist() == [3, 2, 1]
    with pytest.raises(DataError, match=r"m\.png are in colours"):
        read_class_mask("m.png")
