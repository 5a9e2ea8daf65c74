import sys
from pathlib import Path

import numpy as np
import pytest

from pycaffe_lite.core.errors import DataError
from pycaffe_lite.data import video
from pycaffe_lite.data.video import open_video
from tests.support.videos import noise, sliding, write_video

#: With a key frame every few frames, and frames that are stored out of order.
KINDS = [
    ("a.mp4", "libx264", {"g": "8", "bf": "2"}),
    ("a.mkv", "libx264", {"g": "8", "bf": "2", "x264-params": "open-gop=1"}),
    ("a.avi", "mpeg4", {"g": "8", "bf": "2"}),
    ("a.avi", "mpeg4", {"g": "8"}),
    ("a.ts", "mpeg2video", {"g": "8", "bf": "2"}),
    ("a.h264", "libx264", {"g": "8"}),
]


@pytest.mark.parametrize(("name", "codec", "options"), KINDS)
def test_any_frame_is_the_one_that_opencv_reaches_by_reading_on(name, codec, options):
    cv2 = pytest.importorskip("cv2")
    write_video(name, sliding(30), codec, **options)
    capture, opened = cv2.VideoCapture(name), open_video(name)
    expected = np.stack([capture.read()[1] for _ in range(30)])
    assert opened.frame_count == 30
    assert (np.stack(list(opened)) == expected).all()
    for numbers in [*([n] for n in range(30)), [29, 3, 3, 17, 18]]:
        assert (opened.read(numbers) == expected[numbers]).all()


@pytest.mark.parametrize(
    ("codec", "pixels", "size", "options"),
    [
        ("libx264", "yuv420p10le", (32, 48), {}),
        ("libx264", "yuv420p", (32, 48), {"colorspace": "bt709"}),
        ("mjpeg", "yuvj420p", (31, 47), {}),
    ],
)
def test_colours_are_opencvs_in_deep_tagged_and_odd_frames(codec, pixels, size, options):
    cv2 = pytest.importorskip("cv2")
    write_video("a.mov", noise(1, *size), codec, pixels=pixels, **options)
    assert (open_video("a.mov").read([0])[0] == cv2.VideoCapture("a.mov").read()[1]).all()


def test_a_late_frame_is_found_without_decoding_those_before(monkeypatch):
    write_video("a.mp4", sliding(60), "libx264", g="8", bf="2")
    opened, decoded, from_stamp = open_video("a.mp4"), [], video._from_stamp

    def counting(frames, stamp):
        return from_stamp((decoded.append(frame.pts) or frame for frame in frames), stamp)

    monkeypatch.setattr(video, "_from_stamp", counting)
    assert opened._seek_to([58]).keys() == {58}
    assert 0 < len(decoded) <= 8


def test_a_phones_video_is_upright():
    cv2 = pytest.importorskip("cv2")
    write_video("a.mp4", sliding(2), "libx264", rotation=-90)
    (frame,) = open_video("a.mp4").read([0])
    assert frame.shape == (48, 32, 3)
    assert (frame == cv2.VideoCapture("a.mp4").read()[1]).all()


@pytest.mark.parametrize(("name", "codec", "options"), KINDS[:3])
@pytest.mark.parametrize("damage", ["cut short", "overwritten", "empty", "text"])
def test_a_damaged_video_is_named(name, codec, options, damage):
    write_video(name, sliding(100, step=5), codec, **options)
    whole = Path(name).read_bytes()
    middle = len(whole) * 2 // 3
    damaged = {
        "cut short": whole[:middle],
        "overwritten": whole[: middle - 2000] + bytes(2000) + whole[middle:],
        "text": b"<html>Not found</html>",
    }
    Path(name).write_bytes(damaged.get(damage, b""))
    with pytest.raises(DataError, match=rf"the video {name} .*replace or remove it"):
        list(open_video(name))


def test_a_playlist_is_no_video():
    write_video("a.avi", sliding(2), "mpeg4")
    Path("b.avi").write_text("ffconcat version 1.0\nfile a.avi\n")
    with pytest.raises(DataError, match=r"b\.avi cannot be decoded"):
        open_video("b.avi")


def test_without_pyav_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    Path("a.mp4").write_bytes(b"")
    with pytest.raises(DataError, match=r"pycaffe-lite\[video\]"):
        open_video("a.mp4")


def test_a_tag_that_is_not_utf8_does_no_harm():
    write_video("a.avi", noise(2))
    content = Path("a.avi").read_bytes()
    assert b"Lavf" in content  # the name of the program that wrote it
    Path("a.avi").write_bytes(content.replace(b"Lavf", b"caf\xe9"))
    np.testing.assert_array_equal(list(open_video("a.avi")), noise(2))
