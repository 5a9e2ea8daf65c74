"""The programs of C3D, and SSD's create_label_map."""

from pathlib import Path

import numpy as np
import pytest

from pycaffe_lite import TEST, Net
from pycaffe_lite.data.detection.lists import LabelMap
from pycaffe_lite.formats.blobs import read_blob
from tests.support.videos import noise, write_frames, write_video

FRAMES = noise(12)
MODEL = """
layers { name: "data" type: VIDEO_DATA top: "data" top: "label" image_data_param {
  source: "clips.txt" batch_size: 2 new_length: 2 new_height: 10 new_width: 12 mean_file: "mean" } }
layers { name: "flat" type: FLATTEN bottom: "data" top: "flat" }"""


def clip(first, step=1):
    return np.float32(FRAMES[first : first + 2 * step : step].transpose(3, 0, 1, 2))


@pytest.fixture(autouse=True)
def _clips():
    write_frames("frames", FRAMES, "%06d.jpg")
    Path("clips.txt").write_text("".join(f"frames/ {first} 0\n" for first in (1, 3, 5, 7, 9)))


def test_the_mean_of_every_second_clip(caffe):
    caffe("compute_volume_mean_from_list", "clips.txt", 2, 10, 12, 3, "mean", 2)
    assert (read_blob("mean").data == [(clip(4, 3) + clip(8, 3)) / 2]).all()
    refusal = caffe("compute_volume_mean_from_list", "clips.txt", 9, 10, 12, 1, "mean", status=1)
    assert "clips.txt:3" in refusal.err
    assert "000013.jpg" in refusal.err


def test_the_mean_of_one_video(caffe):
    write_video("a.avi", FRAMES)
    Path("clips.txt").write_text("a.avi 3 0")
    caffe("compute_volume_mean_from_list_videos", "clips.txt", 2, 10, 12, 1, "mean")
    assert (read_blob("mean").data == [clip(3)]).all()


def test_a_file_of_features_for_each_clip_and_blob(caffe):
    caffe("compute_volume_mean_from_list", "clips.txt", 2, 10, 12, 1, "mean", 4)
    Path("net.prototxt").write_text(MODEL)
    Net(MODEL, TEST).save("weights")
    Path("prefixes.txt").write_text("".join(f"out put/{n}\r\n" for n in range(5)))
    start = "extract_image_features", "net.prototxt", "weights", -1, 2
    assert "all need 3 batches" in caffe(*start, 1, "prefixes.txt", "flat").err
    caffe(*start, 9, "prefixes.txt", "data", "flat")
    assert len(list(Path("out put").iterdir())) == 10
    for name, sizes in ("data", [1, 3, 2, 10, 12]), ("flat", [1, 720, 1, 1, 1]):
        for number in range(5):
            path = f"out put/{number}.{name}"
            assert np.fromfile(path, "<i4", 5).tolist() == sizes
            assert (np.fromfile(path, "<f4", offset=20) == (clip(2 * number) - clip(8)).flat).all()
    assert 'did you mean "flat"' in caffe(*start, 1, "prefixes.txt", "flats", status=1).err


@pytest.mark.parametrize(
    ("text", "flags", "labels", "names"),
    [
        ("cat\r\n\r\nchien_é\r\n", [], {"cat": 0, "chien_é": 1}, ["cat", "chien_é"]),
        ("#\n,", [], {"#": 0, ",": 1}, ["#", ","]),
        ("n01\t4  hot dog", [], {"n01": 4}, ["hot dog"]),
        (
            'a "b",7',
            ["-delimiter=,", "-include_background"],
            {"none_of_the_above": 0, 'a "b"': 7},
            ["background", 'a "b"'],
        ),
    ],
)
def test_label_maps(caffe, text, flags, labels, names):
    Path("classes.txt").write_text(text, "utf-8-sig")
    caffe("create_label_map", *flags, "classes.txt", "map.prototxt")
    written = LabelMap("map.prototxt")
    assert (written.labels, list(written.names.values())) == (labels, names)


@pytest.mark.parametrize(
    ("text", "problem"),
    [("cat\nhot dog", "another -delimiter"), ("a\na", "twice"), ("a 1\nb 0", "background's")],
)
def test_a_bad_list_of_classes_is_refused_at_its_line(caffe, text, problem):
    Path("classes.txt").write_text(text)
    err = caffe("create_label_map", "-include_background", "classes.txt", "map", status=1).err
    assert "classes.txt:2" in err
    assert problem in err
