"""Labels that are fractions or several numbers, in lists and in databases."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffe
from pycaffe_lite.cli import convert_imageset
from pycaffe_lite.core.errors import CaffeWarning, DataError
from pycaffe_lite.formats import caffe_pb2 as pb
from tests.support.data_cases import data, image_data
from tests.support.data_inputs import noise, write_lmdb
from tests.support.data_nets import load, take
from tests.support.small_nets import layer

LABELS = np.float32([[0.5, -1, 3], [2.25, 0, 1e-3], [7, 8, 9]])


@pytest.fixture(autouse=True)
def _images(in_scratch_folder):
    Path("images").mkdir()
    for index in range(3):
        Image.fromarray(noise(5, 8, 3, seed=index)).save(f"images/{index}.png")


def write_list(labels):
    lines = (" ".join([f"{index}.png", *map(str, row)]) for index, row in enumerate(labels))
    Path("list.txt").write_text("\n".join(lines))


def records(**fields):
    """Three plain images, with the labels 4, 5 and 6."""
    image = {"channels": 1, "height": 1, "width": 2, "data": b"ab"}
    return [
        pb.Datum(**image, label=4 + i, **{k: v[i] for k, v in fields.items()}).SerializeToString()
        for i in range(3)
    ]


@pytest.mark.parametrize("flags", [[], ["-encoded"]])
def test_a_list_and_its_database_give_the_same_vectors(device, flags):
    write_list(LABELS)
    assert convert_imageset.main([*flags, "images", "list.txt", "db"]) == 0
    listed, stored = load(image_data("list.txt", 2)), load(data("db", 2))
    for net in (listed, stored):
        assert net.blobs["label"].shape == (2, 3, 1, 1)
        assert (take(net, 3)[:, :, 0, 0] == np.tile(LABELS, (2, 1))).all()
    assert (listed.blobs["data"].data == stored.blobs["data"].data).all()


def test_a_single_fraction_is_kept_only_if_asked_for():
    write_list(LABELS[:, :1])
    with pytest.warns(CaffeWarning, match="float_labels keeps fractions"):
        assert take(load(image_data("list.txt")), 1).tolist() == [0, 2, 7]
    net = load(image_data("list.txt", more='root_folder: "images/" float_labels: true'))
    assert take(net, 1).ravel().tolist() == [0.5, 2.25, 7]
    assert convert_imageset.main(["-float_labels", "images", "list.txt", "db"]) == 0
    assert take(load(data("db")), 1).ravel().tolist() == [0.5, 2.25, 7]


def test_floats_beside_the_bytes_are_the_label_only_in_posenets_nets():
    write_lmdb("db", records(float_data=LABELS))
    assert take(load(data("db")), 1).tolist() == [4, 5, 6]
    sliced = layer("Slice", "label", "where angle", "slice_param { slice_dim: 1 slice_point: 1 }")
    assert (take(load(data("db") + sliced), 1, "angle")[:, :, 0, 0] == LABELS[:, 1:]).all()
    regression = layer("InnerProduct", "data", "y", "inner_product_param { num_output: 3 }")
    net = load(data("db") + regression + layer("L1Loss", "y label", "loss"))
    assert net.forward()["loss"] == pytest.approx(abs(LABELS).sum() / 3)
    caffe.set_fork("posenet")
    assert (take(load(data("db")), 1)[:, :, 0, 0] == LABELS).all()


def test_caffe_ocr_repeats_the_label():
    write_lmdb("db", [value + bytes([5 << 3, 0, 5 << 3, 9]) for value in records()])
    assert take(load(data("db")), 1).tolist() == [9, 9, 9]
    caffe.set_fork("caffe-ocr")
    assert take(load(data("db")), 1)[:, :, 0, 0].tolist() == [[4, 0, 9], [5, 0, 9], [6, 0, 9]]


def test_a_record_with_another_number_of_labels():
    write_lmdb("db", records(float_data=[[1, 2], [1, 2], [1]], floats_are_label=[True] * 3))
    with pytest.raises(DataError, match=r"its label has 1 number\(s\) and the first record's 2"):
        load(data("db")).forward()


@pytest.mark.parametrize("bicubic", [False, True])
def test_new_dim_resizes_the_shorter_side(bicubic):
    cv2 = pytest.importorskip("cv2")
    write_list([[0]])
    more = f'root_folder: "images/" new_dim: 11 bicubic: {int(bicubic)}'
    found = take(load(image_data("list.txt", 1, more=more)), 1, "data")[0].transpose(1, 2, 0)
    kind = cv2.INTER_CUBIC if bicubic else cv2.INTER_LINEAR
    expected = cv2.resize(cv2.imread("images/0.png"), (18, 11), interpolation=kind)
    np.testing.assert_allclose(found, expected, atol=bicubic)  # OpenCV rounds its cubic otherwise
