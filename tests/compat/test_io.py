import functools
import http.server
import threading

import numpy as np
import pytest
from PIL import Image

import caffe
from caffe.proto import caffe_pb2
from tests.support.compat_cases import image

RGBA = np.uint8([[[255, 0, 51, 255], [0, 255, 0, 0]]])


def test_blobs_round_trip_as_float64():
    values = image(2, 3)
    blob = caffe.io.array_to_blobproto(values, -values)
    np.testing.assert_array_equal(
        caffe.io.blobproto_to_array(blob), values.astype(float), strict=True
    )
    np.testing.assert_array_equal(caffe.io.blobproto_to_array(blob, return_diff=True), -values)
    packed = caffe.io.arraylist_to_blobprotovector_str([values, np.float32(3)])
    first, second = caffe.io.blobprotovector_str_to_arraylist(packed)
    assert (first.tolist(), second.tolist()) == (values.tolist(), 3)


def test_blobs_with_doubles_legacy_shapes_or_none():
    blob = caffe_pb2.BlobProto(num=1, channels=2, height=1, width=1, double_data=[0.1, 0.2])
    assert caffe.io.blobproto_to_array(blob).tolist() == [[[[0.1]], [[0.2]]]]
    with pytest.raises(ValueError, match="no diff"):
        caffe.io.blobproto_to_array(blob, return_diff=True)
    with pytest.raises(ValueError, match="needs 1 values but has 2"):
        caffe.io.blobproto_to_array(caffe_pb2.BlobProto(data=[1, 2]))


@pytest.mark.parametrize(("dtype", "back"), [(np.uint8, np.uint8), (np.int64, np.float64)])
@pytest.mark.parametrize("label", [3, np.int64(3), np.float32(3)])
def test_datums_round_trip(dtype, back, label):
    values = np.arange(24, dtype=dtype).reshape(4, 3, 2).T
    datum = caffe.io.array_to_datum(values, label)
    assert (datum.label, datum.channels, bool(datum.data)) == (3, 2, dtype is np.uint8)
    restored = caffe.io.datum_to_array(datum)
    np.testing.assert_array_equal(restored, values.astype(back), strict=True)
    assert restored.flags.writeable


def test_datums_that_cannot_be():
    assert not caffe.io.array_to_datum(np.ones((1, 1, 1))).HasField("label")
    with pytest.raises(ValueError, match=r"not shape \(2, 2\)"):
        caffe.io.array_to_datum(np.ones((2, 2)))
    with pytest.raises(TypeError, match=r"whole number, not 2\.7"):
        caffe.io.array_to_datum(np.ones((1, 1, 1)), 2.7)
    with pytest.raises(ValueError, match="holds an image file"):
        caffe.io.datum_to_array(caffe_pb2.Datum(data=b"x", encoded=True))


@pytest.mark.parametrize(
    ("pixels", "color", "expected"),
    [
        (RGBA, True, [[1, 0, 0.2], [0, 1, 0]]),
        (RGBA, False, [[0.2125 + 0.2 * 0.0721], [1]]),
        (RGBA[..., :3], False, [[0.2125 + 0.2 * 0.0721], [0.7154]]),
        (RGBA[..., 2], True, [[0.2] * 3, [0] * 3]),
        (RGBA[..., 2], False, [[0.2], [0]]),
        (RGBA[..., 2:], True, [[0.2] * 3, [0] * 3]),
        (np.uint16([[65535, 13107]]), False, [[1], [0.2]]),
    ],
)
def test_load_image(pixels, color, expected, tmp_path):
    Image.fromarray(pixels).save(tmp_path / "a.png")
    loaded = caffe.io.load_image(tmp_path / "a.png", color)
    np.testing.assert_allclose(loaded, np.float32([expected]), atol=1e-6, strict=True)


def test_load_image_from_a_url(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    Image.fromarray(RGBA).save(tmp_path / "a.png")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        loaded = caffe.io.load_image(f"http://127.0.0.1:{server.server_port}/a.png")
    np.testing.assert_array_equal(loaded, caffe.io.load_image(tmp_path / "a.png"))


def test_resizing_takes_a_plain_grey_image_and_refuses_nonsense():
    pytest.importorskip("scipy")
    grey = image(4, 5)
    resized = caffe.io.resize_image(grey, (8.0, 3))
    np.testing.assert_array_equal(resized, caffe.io.resize_image(grey[..., None], (8, 3))[..., 0])
    for size in [(0, 3), (2.5, 3), (3,)]:
        with pytest.raises(ValueError, match="positive whole numbers"):
            caffe.io.resize_image(grey, size)
    with pytest.raises(ValueError, match="cannot crop 5 x 5"):
        caffe.io.oversample([grey[..., None]], (5, 5))


@pytest.mark.parametrize("channels", [1, 3])
def test_preprocess_spares_the_image_and_deprocess_undoes_it(channels):
    transformer = caffe.io.Transformer({"data": [1, channels, 4, 5]})
    transformer.set_transpose("data", (2, 0, 1))
    transformer.set_raw_scale("data", 255)
    transformer.set_mean("data", image(1, channels, 4, 5))
    given = image(4, 5, channels)
    restored = transformer.deprocess("data", transformer.preprocess("data", given))
    np.testing.assert_array_equal(given, image(4, 5, channels))
    np.testing.assert_allclose(restored, given, atol=1e-6, strict=True)


def test_a_mean_of_another_size_is_resized():
    pytest.importorskip("scipy")
    transformer = caffe.io.Transformer({"data": (1, 2, 3, 3)})
    transformer.set_mean("data", np.ones((2, 8, 8)) * [[[4]], [[6]]])
    np.testing.assert_allclose(transformer.mean["data"], np.ones((2, 3, 3)) * [[[4]], [[6]]])


@pytest.mark.parametrize(
    ("method", "name", "value", "says"),
    [
        ("set_raw_scale", "dat", 1, r"not one of the net inputs: \['data'\]"),
        ("set_transpose", "data", (0, 1), "needs 3 axes"),
        ("set_channel_swap", "data", (1, 0), "needs 3 channels"),
        ("set_mean", "data", np.ones((4, 5, 3)), r"give shape \(3,\) or \(3, 4, 5\)"),
        ("preprocess", "data", np.ones((4, 5, 3)), "check set_transpose"),
    ],
)
def test_transformer_misuse(method, name, value, says):
    transformer = caffe.io.Transformer({"data": (1, 3, 4, 5)})
    transformer.set_mean("data", [1, 2, 3])
    with pytest.raises(ValueError, match=says):
        getattr(transformer, method)(name, value)
