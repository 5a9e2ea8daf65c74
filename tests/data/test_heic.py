import io
import sys

import numpy as np
import pytest
from PIL import Image

from pycaffe_lite import DataError
from pycaffe_lite.data.images import decode_image

pillow_heif = pytest.importorskip("pillow_heif", reason="no heic extra")


@pytest.fixture
def photos():
    """One photo that was taken sideways, as a HEIC and as a JPEG."""
    image = Image.new("RGB", (64, 32), (200, 30, 30))
    image.paste((30, 30, 200), (0, 0, 32, 16))
    exif, files = Image.Exif(), (io.BytesIO(), io.BytesIO())
    exif[0x0112] = 6
    pillow_heif.encode("RGB", image.size, image.tobytes(), files[0], exif=exif.tobytes())
    image.save(files[1], "JPEG", exif=exif)
    return [file.getvalue() for file in files]


@pytest.mark.parametrize("colors", ["color", "gray"])
def test_a_heic_is_the_same_way_up_as_a_jpeg(photos, colors):
    heic, jpeg = (decode_image(data, colors).astype(int) for data in photos)
    assert heic.shape[:2] == jpeg.shape[:2] == (64, 32)
    assert np.abs(heic - jpeg).mean() < 4


def test_errors_name_the_cause(photos, monkeypatch):
    with pytest.raises(DataError, match="cannot be decoded"):
        decode_image(photos[0][:100], "color")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(DataError, match=r"is a HEIC photo.*pycaffe-lite\[heic\]"):
        decode_image(photos[0], "color")
