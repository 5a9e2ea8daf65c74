"""What the golden cases of tests/layers/sources cannot show: bad files, and encoding."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from pycaffe_lite.core.errors import CaffeWarning, DataError
from pycaffe_lite.data.images import decode_image, encode_image, read_image
from tests.support.data_inputs import image_kinds, noise, oriented, png, saved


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


def segment(marker, body):
    return bytes([0xFF, marker]) + struct.pack(">H", len(body) + 2) + body


def files_with_odd_metadata():
    pixels = noise(24, 40, 3)
    jpeg, exif = saved(Image.fromarray(pixels), "JPEG"), oriented(6).tobytes()
    segments = {
        "exif_cut_short": segment(0xE1, exif[:15]),
        "exif_of_noise": segment(0xE1, b"Exif\0\0" + noise(99).tobytes()),
        "exif_far_offset": segment(0xE1, exif[:10] + b"\x7f\0\0\x7f" + exif[14:]),
        "short_icc": segment(0xE2, b"ICC_PROFILE\0"),
        "short_photoshop": segment(0xED, b"Photoshop 3.0\x008BIM\x03"),
        "many_comments": segment(0xFE, bytes(65000)) * 40,
    }
    files = {name: jpeg[:2] + extra + jpeg[2:] for name, extra in segments.items()}
    cmyk = saved(Image.fromarray(pixels).convert("CMYK"), "JPEG")
    files["cmyk_short_icc"] = cmyk[:2] + segments["short_icc"] + cmyk[2:]
    huge = zlib.compress(bytes(3_000_000))
    chunks = {
        "large_text": (b"zTXt", b"Comment\0\0" + huge),
        "large_icc": (b"iCCP", b"x\0\0" + huge),
        "unknown_method": (b"iCCP", b"x\0\7abc"),
        "short_phys": (b"pHYs", b"\0"),
        "bad_checksum": (b"tEXt", b"Comment\0abc"),
    }
    for name, chunk in chunks.items():
        files[name] = png(pixels, 2, [chunk]).replace(b"Comment\0abc", b"Comment\0abd")
    return files


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", files_with_odd_metadata())
def test_odd_metadata_is_passed_over_as_by_opencv(name):
    cv2, content = pytest.importorskip("cv2"), files_with_odd_metadata()[name]
    expected = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)
    np.testing.assert_array_equal(decode_image(content, "color"), expected)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("lost", [2, 900])
def test_a_jpeg_that_is_cut_short_is_named_and_read_as_by_opencv(tmp_path, progressive, lost):
    cv2 = pytest.importorskip("cv2")
    content = saved(Image.fromarray(noise(64, 64, 3)), "JPEG", progressive=progressive)[:-lost]
    (path := tmp_path / "cut.jpg").write_bytes(content)
    with pytest.warns(CaffeWarning, match=r"cut\.jpg is damaged \(Premature end"):
        np.testing.assert_array_equal(read_image(str(path), "color"), cv2.imread(str(path)))


def test_a_jpeg_that_declares_a_huge_image_is_refused():
    content = bytearray(saved(Image.fromarray(noise(8, 8, 3)), "JPEG"))
    struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, 60000, 60000)
    with pytest.raises(DataError, match="more than 67,108,864 pixels"):
        decode_image(bytes(content), "color")
