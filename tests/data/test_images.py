"""What the golden cases of tests/layers/sources cannot show: bad files, and encoding."""

import numpy as np
import pytest

from pycaffe_lite.data.images import decode_image, encode_image
from pycaffe_lite.errors import DataError
from tests.support.data_inputs import image_kinds, noise, png


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("side", [9_000, 1_000_000])
def test_a_tiny_file_that_declares_a_huge_image_is_refused(side):
    with pytest.raises(DataError, match="more than 67,108,864 pixels"):
        decode_image(png(noise(1, 1, 3), 2, size=(side, side)), "color")


@pytest.mark.filterwarnings("ignore")
def test_damaged_files_give_an_image_or_our_error():
    rng, errors = np.random.default_rng(0), 0
    for content in image_kinds().values():
        changed = bytearray(content)
        changed[rng.integers(len(content))] ^= 0x10
        for damaged in (content[: rng.integers(len(content))], bytes(changed)):
            try:
                assert decode_image(damaged, "color").shape[2] == 3
            except DataError:
                errors += 1
    assert errors > 40


@pytest.mark.parametrize("extension", ["png", "BMP", "tif", "ppm", "webp"])
@pytest.mark.parametrize(("colors", "channels"), [("color", 3), ("gray", 1)])
def test_lossless_encodings_keep_every_pixel(extension, colors, channels):
    pixels = noise(5, 7, channels)
    np.testing.assert_array_equal(decode_image(encode_image(pixels, extension), colors), pixels)


def test_sixteen_bits_keep_their_upper_eight_in_an_encoded_datum_too():
    samples = noise(3, 4, 1, dtype=np.uint16)
    np.testing.assert_array_equal(decode_image(png(samples, 0), "native"), samples >> 8)
