import json
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format
from PIL import Image

from pycaffe_lite.data.databases import open_database
from pycaffe_lite.data.datums import datum_pixels
from pycaffe_lite.formats import caffe_pb2 as pb
from tests.support import box_sets, ssd
from tests.support.data_inputs import oriented

SCENE = (40, 50, [("red", [5, 8, 25, 40], 0), ("blue", [30, 0, 50, 8], 1)])
BOXES = [(3, 0.1, 0.2, 0.5, 1, False), (1, 0.6, 0, 1, 0.2, True)]
XML = box_sets.xml_text(*SCENE)


def annotation(height, width, *edges):
    objects = zip(["red", "blue"], edges, [0, 1])
    return box_sets.xml_text(height, width, list(objects))


def records(path="set_db"):
    with closing(open_database(path)) as database:
        return {record.key: pb.AnnotatedDatum.FromString(record.value()) for record in database}


def boxes(record):
    found = [(g.group_label, a.bbox) for g in record.annotation_group for a in g.annotation]
    return [
        (label, *np.round([b.xmin, b.ymin, b.xmax, b.ymax], 6), b.difficult) for label, b in found
    ]


@pytest.fixture
def convert(caffe):
    """Converts one image, after writing these files over its own."""
    box_sets.write_set([SCENE])

    def run(files=(), flags="", status=0):
        for name, content in dict(files).items():
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        log = caffe("convert_annoset", *box_sets.converter_flags(more=flags), status=status).err
        assert Path("set_db").exists() == (status == 0)
        return log

    return run


@pytest.mark.parametrize(
    ("name", "flags"), [("set", "-encoded"), ("raw", ""), ("limited", "-min_dim=50 -max_dim=56")]
)
def test_the_records_are_the_forks(caffe, name, flags):
    box_sets.write_set(box_sets.random_scenes(8), name)
    caffe("convert_annoset", *box_sets.converter_flags(name, flags))
    Path(f"{name}_db").rename("ours")
    ssd.write_forks_database(name)
    ours, theirs = records("ours"), records(f"{name}_db")
    assert list(ours) == list(theirs)
    for mine, other in zip(ours.values(), theirs.values()):
        # The fork enlarges by a factor, and we to the size that this gives.
        difference = datum_pixels(mine.datum).astype(int) - datum_pixels(other.datum)
        assert abs(difference).mean() <= (2 if name == "limited" else 0)
        for record in mine, other:
            record.datum.data, record.datum.encoded = b"", record.datum.encoded
        assert mine.SerializeToString() == other.SerializeToString()


@pytest.mark.parametrize(
    "files",
    [
        {"set/0.xml": XML.replace("\n", "\r\n").encode("utf-8-sig")},
        {"set/0.xml": ('<?xml version="1.0" encoding="UTF-16"?>' + XML).encode("utf-16")},
        {"set/0.xml": '\n<?xml version="1.0" encoding="GB2312"?>' + XML},
        {"set/0.xml": XML.replace("<size>", "<path>café</path><size>").encode("cp1252")},
        {"set/0.xml": XML.replace(">25<", "> 25.0\n<").replace(">red<", "> red <")},
        {"set/0.xml": XML.replace("<width>50", "<width>0").replace("t>1<", "t>True<")},
        {"set/0.xml": XML.replace("<annotation", '<annotation xmlns="voc"')},
        {"set/0.xml": XML.replace("</bndbox>", "</bndbox><part><name>arm</name></part>")},
        {"set/0.xml": annotation(40, 50, [0.1, 0.2, 0.5, 1.0], [0.6, 0, 1, 0.2])},
        {"set/0.xml": annotation(40, 50, [25, 40, 5, 8], [50, 0, 30, 8])},
        {"set/0.xml": annotation(50, 40, [5, 8, 25, 40], [30, 0, 50, 8])},
        {
            "set/0.xml": XML.replace("<object>", "<objects><object>").replace(
                "</object>", "</object></objects>"
            )
        },
        {"set.txt": '\ufeffMy boxes\r\nimage;annotation\r\n\r\n"0.png";"0.xml";\r\n'},
        {"set.txt": "# a comment\n0.png\t\tmy boxes, 1.xml", "set/my boxes, 1.xml": XML},
    ],
)
def test_files_as_people_save_them(convert, files):
    assert "\nW" not in "\n" + convert(files)
    (record,) = records().values()
    assert boxes(record) == BOXES


def test_json_and_text_annotations(convert):
    items = [
        {"category_id": "red", "bbox": [5, 8, 20, 32]},
        {"category_id": "blue", "bbox": [30, 0, 20, 8.0], "iscrowd": 1},
    ]
    convert({"set/0.xml": json.dumps({"annotation": items})}, "-label_type=json")
    assert boxes(*records().values()) == BOXES
    Path("set_db").rename("old")
    convert(
        {"set/0.xml": "class,xmin,ymin,xmax,ymax\n3,5,8,25,40\nblue 30 0 50 8"}, "-label_type txt"
    )
    assert boxes(*records().values()) == [(*box[:5], False) for box in BOXES]


@pytest.mark.parametrize(
    ("files", "flags", "message"),
    [
        ({"set/0.xml": XML.replace("red", "Red")}, "", '0.xml: the class "Red" is not in labelmap'),
        ({"set/0.xml": XML.replace(">25<", ">25,5<")}, "", '<xmax> of object 1 is "25,5"'),
        ({"set/0.xml": XML.replace("<ymin>0</ymin>", "")}, "", "<ymin> of object 2 is missing"),
        ({"set/0.xml": XML.replace("</name>", "", 1)}, "", "0.xml:3: this is not well-formed"),
        ({"set/0.xml": "<annotations/>"}, "", "not Pascal VOC's"),
        ({}, "-label_type=json", "0.xml:1: this is not JSON"),
        ({"set/0.xml": '{"annotations": []}'}, "-label_type=json", "each image takes a file"),
        (
            {"set/0.xml": "1 0.5 0.5 0.2 0.3"},
            "-label_type=txt",
            "0.xml:1: these look like fractions",
        ),
        ({"set/0.xml": "1 20 20 8 30"}, "-label_type=txt", "as if it had a width and a height"),
        ({"set/0.xml": annotation(40, 50, [0.1, 0.1, 0.5, 0.5], [5, 8, 25, 40])}, "", "fractions"),
        ({"set/0.xml": annotation(50, 40, [5, 8, 25, 40])}, "", "no EXIF data tells which way"),
        ({"set.txt": "1.png 0.xml"}, "", "none of the list's 1 images could be read"),
        ({"labelmap.prototxt": 'item { name: "red" id: 1 }'}, "", 'has no field "id"'),
        ({"labelmap.prototxt": 'item { name: "red" }'}, "", "lacks its name or its label"),
        (
            {"labelmap.prototxt": 'item { name: "a" label: 1 }\nitem { name: "a" label: 2 }'},
            "",
            'labelmap.prototxt:2: "a" is listed twice',
        ),
    ],
)
def test_a_bad_file_is_named_and_no_database_is_left(convert, files, flags, message):
    assert message in convert(files, flags, status=1)


def test_doubtful_boxes_and_missing_files_get_warnings(convert, caffe):
    xml = XML.replace(">25<", ">5<").replace("<xmax>50", "<xmax>99").replace("t>40", "t>80")
    log = convert({"set/0.xml": xml, "set.txt": "0.png 0.xml\n9.png 0.xml\n0.png 9.xml"})
    for words in ("taken as drawn on 50 by 80", "object 1 has no area", "object 2 reaches past"):
        assert words in log
    assert "Skipping set.txt:2" in log
    assert "1 of the 2 images have no annotation file" in log
    assert "set.txt:3: the annotation file" in log
    caffe("get_image_size", "set", "set.txt", "sizes.txt")
    assert Path("sizes.txt").read_text() == "0 40 50\n" * len(records())


def test_boxes_that_fit_the_image_and_not_its_stated_size(convert):
    log = convert({"set/0.xml": annotation(20, 20, [5, 8, 25, 40], [30, 0, 50, 8])})
    assert "fit that and not the stated 20 by 20" in log
    assert boxes(*records().values()) == BOXES


DIGITS = "".join(f'item {{ name: "{digit}" label: {digit + 1} }}' for digit in range(10))


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("txt", "7 5 8 25 40"),
        ("txt", "7.0,5,8,25,40"),
        ("xml", annotation(40, 50, [5, 8, 25, 40]).replace("red", "7")),
        ("json", '{"annotation": [{"category_id": 7.0, "bbox": [5, 8, 20, 32], "iscrowd": 0.0}]}'),
        ("json", '{"annotation": [{"category_id": 7, "bbox": [0.1, 0.2, 0.4, 0.8]}]}'),
    ],
)
def test_a_class_that_is_called_by_a_number(convert, kind, text):
    convert({"set/0.xml": text, "labelmap.prototxt": DIGITS}, f"-label_type {kind}")
    assert boxes(*records().values()) == [(8, *BOXES[0][1:])]


def test_among_such_classes_a_number_is_never_a_label(convert):
    files = {"set/0.xml": "10 5 8 25 40", "labelmap.prototxt": DIGITS}
    assert 'the class "10" is not in' in convert(files, "-label_type txt", status=1)


@pytest.mark.parametrize(
    ("files", "flags"),
    [
        ({"set.txt": "0.png 1.xml"}, ""),
        ({"set.txt": "0.png"}, ""),
        ({"set/0.xml": annotation(40, 50)}, ""),
        ({"set/0.xml": '{"image": {"height": 40, "width": 50}}'}, "-label_type json"),
        ({"set/0.xml": ""}, "-label_type txt"),
    ],
)
def test_a_set_without_boxes(convert, files, flags):
    assert "No image has a box" in convert(files, flags)
    assert boxes(*records().values()) == []


def test_a_photograph_is_stored_upright(convert):
    Image.open("set/0.png").rotate(90, expand=True).save("set/0.jpg", exif=oriented(6))
    convert({"set.txt": "0.jpg 0.xml"}, "-encoded")
    (record,) = records().values()
    assert datum_pixels(record.datum)[:, 20, 15].tolist() == pytest.approx(
        box_sets.COLOURS["red"], abs=9
    )


def test_a_list_of_labels_and_a_list_of_ids(caffe):
    box_sets.write_set([SCENE, SCENE])
    Path("labels.txt").write_text("0.png 7\n1.png 2\n")
    caffe("convert_annoset", "set", "labels.txt", "set_db")
    assert [(r.datum.label, r.HasField("type")) for r in records().values()] == [(7, 0), (2, 0)]
    Path("ids.txt").write_text("1 900\n0 42\n")
    caffe("get_image_size", "-name_id_file=ids.txt", "set", "labels.txt", "sizes.txt")
    assert Path("sizes.txt").read_text() == "42 40 50\n900 40 50\n"
    assert "destroy an input" in caffe("get_image_size", "set", "ids.txt", "ids.txt", status=1).err


def test_scripts_parse_label_maps():
    from caffe.proto import caffe_pb2

    names = text_format.Merge('item { name: "a" label: 1 display_name: "A" }', caffe_pb2.LabelMap())
    assert names.item[0].SerializeToString() == b"\n\x01a\x10\x01\x1a\x01A"
