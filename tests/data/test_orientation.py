"""Boxes and masks lie on their objects, in all of EXIF's orientations and whichever way up they
were drawn. Pillow's `exif_transpose` is the reference for what upright means.
"""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from pycaffe_lite.cli.convert_annoset import main as convert_annoset
from pycaffe_lite.core.errors import DataError
from tests.support import box_sets
from tests.support.data_inputs import oriented
from tests.support.data_nets import load

EVERY = range(1, 9)
VIEWS = ["upright", "stored"]


def draw(name, orientation, view, size=(48, 32), box=(8, 0, 24, 8)):
    """Saves a photo of a white box. Returns its mask, as a tool with this view would draw it."""
    stored = Image.new("L", size)
    stored.paste(255, box)
    stored.convert("RGB").save(name, exif=oriented(orientation), quality=100)
    stored.getexif()[0x0112] = orientation
    seen = ImageOps.exif_transpose(stored) if view == "upright" else stored
    return Image.fromarray(np.uint8(np.asarray(seen) > 0))


def read_masks(count, settings="", transform="", kind="DenseImageData"):
    block = "dense_image_data_param" if kind == "DenseImageData" else "image_data_param"
    net = load(
        f"""layer {{ name: "d" type: "{kind}" top: "data" top: "label"
            {block} {{ source: "list.txt" batch_size: 1 {settings} }}
            transform_param {{ {transform} }} }}"""
    )
    for _ in range(count):
        tops = net.forward()
        assert tops["label"].any()
        # Enlarging rounds the box's four corners.
        assert ((tops["data"][:, :1] > 127) != tops["label"]).sum() <= 4


def write_masks(orientations, view, ending="jpg", **shape):
    for number, orientation in enumerate(orientations):
        draw(f"{number}.{ending}", orientation, view, **shape).save(f"{number}_mask.png")
    lines = (f"{n}.{ending} {n}_mask.png\n" for n in range(len(orientations)))
    Path("list.txt").write_text("".join(lines))


@pytest.mark.parametrize("ending", ["jpg", "png", "tif"])
@pytest.mark.parametrize("view", VIEWS)
def test_masks_of_a_set_in_every_orientation(view, ending):
    write_masks(EVERY, view, ending)
    read_masks(8)
    read_masks(8, "new_height: 96 new_width: 96")


@pytest.mark.parametrize(("orientation", "size"), [(2, (48, 32)), (3, (48, 32)), (6, (32, 32))])
@pytest.mark.parametrize("view", VIEWS)
def test_a_mask_that_cannot_tell_is_refused_until_the_view_is_stated(view, orientation, size):
    write_masks([orientation], view, size=size)
    with pytest.raises(DataError, match=r"list\.txt:1: the EXIF data of 0\.jpg .* drawn_on"):
        read_masks(1)
    read_masks(1, transform=f"drawn_on: {view.upper()}")


@pytest.mark.parametrize("orientation", EVERY)
@pytest.mark.parametrize("ending", ["png", "tif"])
def test_a_mask_with_exif_data_of_its_own(ending, orientation):
    draw("0.jpg", orientation, "stored").save(f"m.{ending}", exif=oriented(orientation))
    Path("list.txt").write_text(f"0.jpg m.{ending}")
    read_masks(1)


def test_a_smaller_mask_and_an_edge_map():
    mask = draw("0.jpg", 8, "stored")
    mask.resize((24, 16), Image.Resampling.NEAREST).save("half.png")
    Path("list.txt").write_text("0.jpg half.png")
    read_masks(1, "new_height: 48 new_width: 32")
    mask.point(lambda level: 255 * level).save("half.png")
    read_masks(1, "normalize: true", kind="ImageLabelmapData")


def test_a_mask_on_its_side_without_exif_data_is_not_squeezed_to_fit():
    draw("0.jpg", 1, "stored").transpose(Image.Transpose.ROTATE_90).save("m.png")
    Path("list.txt").write_text("0.jpg m.png")
    with pytest.raises(DataError, match="32x48, but its labels are 48x32, and no EXIF data"):
        read_masks(1, "new_height: 16 new_width: 16")


def write_boxes(orientations, view, ending="jpg", form="xml", stated=None, **shape):
    Path("map").write_text('item { name: "box" label: 1 }')
    for number, orientation in enumerate(orientations):
        mask = draw(f"{number}.{ending}", orientation, view, **shape)
        width, height = stated or mask.size
        xml = box_sets.xml_text(height, width, [("box", mask.getbbox(), 0)])
        Path(f"{number}.ann").write_text(
            xml if form == "xml" else "1 {} {} {} {}".format(*mask.getbbox())
        )
    lines = (f"{n}.{ending} {n}.ann\n" for n in range(len(orientations)))
    Path("list.txt").write_text("".join(lines))


def convert(*flags):
    return convert_annoset(["-label_map_file", "map", "-encoded", *flags, "./", "list.txt", "db"])


def read_boxes(count):
    net = load(
        """layer { name: "d" type: "AnnotatedData" top: "data" top: "label"
            data_param { source: "db" batch_size: 1 } }"""
    )
    for _ in range(count):
        tops = net.forward()
        white = Image.fromarray(tops["data"][0, 0] > 127)
        box = tops["label"][0, 0, 0, 3:7] * (2 * white.size)
        np.testing.assert_allclose(box, white.getbbox(), atol=1e-4)


@pytest.mark.parametrize("ending", ["jpg", "png"])
@pytest.mark.parametrize("view", VIEWS)
def test_boxes_of_a_set_in_every_orientation(view, ending):
    write_boxes(EVERY, view, ending)
    assert convert() == 0
    read_boxes(8)


@pytest.mark.parametrize("view", VIEWS)
def test_boxes_without_a_size_tell_by_where_they_lie(view):
    write_boxes([3, 5], view, form="txt", box=(24, 0, 48, 8))
    assert convert("-label_type", "txt") == 0
    read_boxes(2)


def test_a_tool_that_shows_the_photo_upright_and_states_its_stored_size():
    write_boxes([6, 8], "upright", stated=(48, 32))  # only the second box is past that size
    assert convert() == 0
    read_boxes(2)


@pytest.mark.parametrize("view", VIEWS)
def test_boxes_that_cannot_tell_are_refused_until_the_view_is_stated(view, capfd):
    write_boxes([3], view)
    assert convert() == 1
    assert "0.ann: the EXIF data of ./0.jpg" in capfd.readouterr().err
    assert convert("-drawn_on", view) == 0
    read_boxes(1)


@pytest.mark.parametrize("view", VIEWS)
def test_windows(view):
    mask = draw("0.jpg", 6, view)
    left, top, right, bottom = mask.getbbox()
    entry = (
        f"# 0\n0.jpg\n3 {mask.height} {mask.width}\n1\n1 1 {left} {top} {right - 1} {bottom - 1}"
    )
    Path("windows.txt").write_text(entry)
    net = load(
        """layer { name: "d" type: "WindowData" top: "data" top: "label"
            window_data_param { source: "windows.txt" batch_size: 1 fg_fraction: 1 }
            transform_param { crop_size: 4 } }"""
    )
    assert net.forward()["data"].min() > 250
