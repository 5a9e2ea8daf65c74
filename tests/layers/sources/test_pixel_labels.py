from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffe
from pycaffe_lite.core.errors import DataError, DefinitionError
from tests.support.data_nets import load, take
from tests.support.small_nets import layer

#: Every cell differs, and the image's three channels are this plus 0, 100 and 200.
CLASSES = np.arange(30, dtype=np.uint8).reshape(5, 6)
BLUE_GREEN_RED = CLASSES + np.uint8([0, 100, 200])[:, None, None]


@pytest.fixture(autouse=True)
def _files(in_scratch_folder):
    Image.fromarray(BLUE_GREEN_RED[::-1].transpose(1, 2, 0)).save("image.png")
    Image.fromarray(CLASSES).save("classes.png")
    Path("list.txt").write_text("image.png classes.png\n")


def source(kind, settings="", transform="", tops="data label", batch=2):
    block = "dense_image_data_param" if kind == "DenseImageData" else "image_data_param"
    options = f'{block} {{ source: "list.txt" batch_size: {batch} {settings} }}'
    return layer(kind, "", tops, f"{options} transform_param {{ {transform} }}")


def test_only_the_image_gets_the_mean_and_the_scale(device):
    tops = load(source("DenseImageData", transform="mean_value: 10 scale: 0.5")).forward()
    assert (tops["data"] == (BLUE_GREEN_RED - 10.0) / 2).all()
    assert tops["label"].shape == (2, 1, 5, 6)
    assert (tops["label"] == CLASSES).all()


@pytest.mark.parametrize(
    ("kind", "settings", "transform"),
    [
        ("DenseImageData", "crop_height: 4 crop_width: 4 mirror: true", ""),
        ("ImageSegData", "label_type: PIXEL", "crop_size: 4 mirror: true"),
    ],
)
def test_an_image_and_its_labels_stay_aligned(kind, settings, transform):
    tops = load(source(kind, settings, transform, batch=200)).forward()
    assert (tops["data"][:, :1] == tops["label"]).all()
    assert len(np.unique(tops["label"], axis=0)) == 2 * 3 * 2


def test_resizing_mixes_no_classes_and_is_opencvs():
    cv2 = pytest.importorskip("cv2")
    tops = load(source("DenseImageData", "new_height: 8 new_width: 4")).forward()
    assert (
        tops["label"][0, 0] == cv2.resize(CLASSES, (4, 8), interpolation=cv2.INTER_NEAREST)
    ).all()
    assert (tops["data"][0, 0] == cv2.resize(CLASSES, (4, 8))).all()


def test_deeplab_pads_with_the_mean_and_the_ignored_label():
    text = source(
        "ImageSegData", "label_type: PIXEL", "crop_size: 7 mean_value: 3", "data label dim"
    )
    tops = load(text, caffe.TEST).forward()
    assert (tops["data"][0] == np.pad(BLUE_GREEN_RED - 3.0, [(0, 0), (0, 2), (0, 1)])).all()
    assert (tops["label"][0, 0] == np.pad(CLASSES, [(0, 2), (0, 1)], constant_values=255)).all()
    assert tops["dim"].tolist() == [[[[5, 6]]]] * 2


def test_deeplabs_scales():
    transform = "crop_size: 12 scale_factors: [0.5, 2]"
    labels = take(load(source("ImageSegData", "label_type: PIXEL", transform, batch=20)), 1)
    assert set((labels != 255).sum(axis=(1, 2, 3))) == {2 * 3, 10 * 12}


@pytest.mark.parametrize(
    ("line", "settings", "label"),
    [
        ("image.png 4", "", 4),
        ("image.png", "label_type: NONE", 255),
        ("image.png", "has_label: false", 255),
    ],
)
def test_one_class_for_the_whole_image(line, settings, label):
    Path("list.txt").write_text(line)
    assert (take(load(source("ImageSegData", settings)), 1) == label).all()


@pytest.mark.parametrize("form", ["palette", "16 bits", "grey as colours"])
def test_classes_as_people_save_them(form):
    image = Image.fromarray(CLASSES.astype(np.uint16) if form == "16 bits" else CLASSES)
    if form == "palette":
        image.putpalette(np.random.default_rng(0).bytes(768))
    (image.convert("RGB") if form == "grey as colours" else image).save("classes.png")
    assert (take(load(source("DenseImageData")), 1) == CLASSES).all()


@pytest.mark.parametrize(("fork", "faint"), [("rcf", 0.2), ("hed", 0)])
def test_edges(fork, faint):
    Image.fromarray(np.resize(np.uint8([0, 51, 128, 255, 255, 255]), (5, 6))).save("classes.png")
    caffe.set_fork(fork)
    labels = take(load(source("ImageLabelmapData")), 1)
    np.testing.assert_allclose(labels[0, 0, 0], [0, faint, 1, 1, 1, 1])


@pytest.mark.parametrize(
    ("line", "kind", "transform", "problem"),
    [
        ("image.png image.png", "DenseImageData", "", "are in colours; save them as a grey PNG"),
        ("image.png small.png", "DenseImageData", "", "the image is 5x6, but its labels are 2x2"),
        ("image.png none.png", "DenseImageData", "", r"none\.png does not exist"),
        ("image.png", "DenseImageData", "", "the line has only an image"),
        ("image.png classes.png", "ImageSegData", "", "set label_type: PIXEL"),
        ("image.png classes.png", "DenseImageData", "crop_size: 6", "a crop of 6x6 does not fit"),
    ],
)
def test_bad_data_is_named_with_its_line(line, kind, transform, problem):
    Image.new("L", (2, 2)).save("small.png")
    Path("list.txt").write_text(f"\n{line}\n")
    with pytest.raises(DataError, match=rf"list\.txt:2: .*{problem}"):
        load(source(kind, transform=transform))


def test_a_transform_that_the_labels_cannot_follow():
    with pytest.raises(DefinitionError, match="labels by max_rotation_angle; remove it"):
        load(source("DenseImageData", transform="max_rotation_angle: 5"))


def test_deeplabs_first_syntax_writes_matlab_files():
    loadmat = pytest.importorskip("scipy.io").loadmat
    Path("names.txt").write_text("first.jpg\n")
    net = load(
        """layers { name: "data" type: IMAGE_SEG_DATA top: "data"
            image_data_param { source: "list.txt" batch_size: 1 has_label: false } }
        layers { name: "c" type: CONVOLUTION bottom: "data" top: "c" strict_dim: false
            convolution_param { num_output: 1 kernel_size: 2 hole: 2 weight_filler { value: 1 } } }
        layers { name: "large" type: INTERP bottom: "c" top: "large"
            interp_param { zoom_factor: 2 } }
        layers { name: "cut" type: PADDING bottom: "large" top: "cut"
            padding_param { pad_end: -1 } }
        layers { name: "mat" type: MAT_WRITE bottom: "cut"
            mat_write_param { prefix: "scores/" source: "names.txt" strip: 4 } }""",
        caffe.TEST,
    )
    net.forward()
    stored = loadmat("scores/first_blob_0.mat")["data"]
    assert stored.shape == (6, 4, 1, 1)
    assert (net.blobs["cut"].data == stored.T).all()
    assert stored.flat[0] == BLUE_GREEN_RED[:, 0:3:2, 0:3:2].sum()
    with pytest.raises(DataError, match="1 names, too few for pass 2"):
        net.forward()

    flat = layer(
        "InnerProduct", "x", "c", "inner_product_param { num_output: 1 weight_filler { value: 2 } }"
    )
    caffe.Net(f"input: 'x' input_shape {{ dim: [1, 12] }} {flat}", caffe.TEST).save("flat")
    net.copy_from("flat")
    assert (net.params["c"][0].data == 2).all()


@pytest.mark.parametrize("size", ["", "new_height: 10 new_width: 12"])
def test_enets_smaller_labels(size):
    cv2 = pytest.importorskip("cv2")
    tops = load(source("DenseImageData", f"label_divide_factor: 2 {size}")).forward()
    height, width = tops["data"].shape[2:]
    expected = cv2.resize(CLASSES, (width // 2, height // 2), interpolation=cv2.INTER_NEAREST)
    assert (height, width) == ((10, 12) if size else (5, 6))
    assert tops["label"].tolist() == [[expected.tolist()]] * 2


def test_enets_smaller_labels_follow_a_crop():
    text = source("DenseImageData", "label_divide_factor: 2", "crop_size: 4", batch=20)
    tops = load(text).forward()
    assert (tops["label"] == tops["data"][:, :1, ::2, ::2]).all()


@pytest.mark.parametrize(("normalize", "expected"), [("true", [0, 0, 1]), ("false", [0, 51, 128])])
def test_dss_has_its_own_labels_and_bvlcs_loss(normalize, expected):
    Image.fromarray(np.resize(np.uint8([0, 51, 128]), (5, 6))).save("classes.png")
    net = load(
        source("ImageLabelmapData", f"normalize: {normalize}")
        + layer("Convolution", "data", "c", "convolution_param { num_output: 1 kernel_size: 1 }")
        + layer("SigmoidCrossEntropyLoss", "c label", "loss")
    )
    assert net.forward()["loss"] == pytest.approx(30 * np.log(2))
    assert net.blobs["label"].data[0, 0, 0, :3].tolist() == expected
