import pickle

import numpy as np
import pytest
from PIL import Image

import caffe
from tests.support.compat_cases import image, save_classifier

pytest.importorskip("scipy")

IDENTITY = 'layer { type: "Input" top: "data" input_param { shape { dim: [2, 3, 8, 8] } } }'


def test_oversampling_averages_ten_crops(device, tmp_path):
    net = caffe.Classifier(*save_classifier(caffe, tmp_path), image_dims=np.array([9, 8]))
    images = [image(9, 8, 3), 1 - image(9, 8, 3)]
    crops = caffe.io.oversample(images, (6, 5)).transpose(0, 3, 1, 2).reshape(2, 10, 90)
    expected = crops.mean(axis=1) @ net.params["score"][0].data.T
    np.testing.assert_allclose(net.predict(images), expected, atol=1e-5)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(net)).predict(images), expected, atol=1e-5)


def test_classifier_misuse():
    with pytest.raises(ValueError, match=r"a list of .* images: \[image\]"):
        caffe.Classifier(IDENTITY, None).predict(image(8, 8, 3))
    with pytest.raises(ValueError, match="needs a deploy net"):
        caffe.Classifier(IDENTITY.replace("8, 8", "64"), None)


def test_each_window_gets_its_prediction(device, tmp_path):
    pixels = (image(20, 30, 3) * 255).astype(np.uint8)
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    windows = np.array([[0, 0, 8, 8], [3, 20, 11, 28], [12, 1, 20, 9]], float)
    net = caffe.Detector(IDENTITY, None, raw_scale=255, channel_swap=(2, 1, 0))
    detections = net.detect_windows(zip([path, path], [windows, []]))
    for found, (top, left, bottom, right) in zip(detections, windows.astype(int), strict=True):
        assert (found["filename"], list(found["window"])) == (path, [top, left, bottom, right])
        expected = pixels[top:bottom, left:right, ::-1].transpose(2, 0, 1)
        np.testing.assert_allclose(found["prediction"], expected, atol=1e-4)


def test_context_beyond_the_image_is_the_mean():
    options = {"mean": np.array([10, 20, 30]), "raw_scale": 100, "channel_swap": (1, 2, 0)}
    net = caffe.Detector(IDENTITY, None, context_pad=2, **options)
    # The 8 x 8 window doubles to rows -4..12 and columns 6..22, and shrinks by 8 / 17.
    crop = net.crop(np.ones((30, 30, 3), np.float32), np.array([0, 10, 7, 17]))
    np.testing.assert_allclose(crop[:2], np.broadcast_to([0.3, 0.1, 0.2], (2, 8, 3)), rtol=1e-6)
    np.testing.assert_array_equal(crop[2:], 1)


def test_detector_misuse():
    net = caffe.Detector(IDENTITY, None, context_pad=1)
    with pytest.raises(NotImplementedError, match="needs MATLAB"):
        net.detect_selective_search(["a.png"])
    with pytest.raises(ValueError, match="outside an image"):
        net.crop(image(9, 9, 3), [50, 50, 60, 60])
    with pytest.raises(ValueError, match="leaves no room"):
        net.configure_crop(4)
