"""A slip in the order of a tool's arguments costs no file."""

from pathlib import Path

import pytest
from PIL import Image

import caffe
from pycaffe_lite.cli import compute_image_mean, convert_imageset, get_image_size, upgrade


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        (compute_image_mean.main, "db net.caffemodel"),
        (compute_image_mean.main, "db db/data.mdb"),
        (get_image_size.main, "./ list.txt a.png"),
        (upgrade.net_text, "net.prototxt net.caffemodel"),
        (upgrade.net_binary, "net.caffemodel net.prototxt"),
    ],
)
def test_a_file_of_another_kind_is_not_replaced(tool, arguments, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (2, 2)).save("a.png")
    Path("list.txt").write_text("a.png 0\n")
    convert_imageset.main(["./", "list.txt", "db"])
    Path("net.prototxt").write_text('input: "x" input_shape { dim: 1 }')
    caffe.Net("net.prototxt", caffe.TEST).save("net.caffemodel")
    before = (target := Path(arguments.split()[-1])).read_bytes()
    assert tool(arguments.split()) == 1
    assert "of another kind" in capfd.readouterr().err
    assert target.read_bytes() == before
