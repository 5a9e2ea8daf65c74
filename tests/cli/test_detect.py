import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pycaffe_lite import TEST, Net
from pycaffe_lite.data.video import open_video
from tests.support.small_nets import layer
from tests.support.videos import write_video

#: Each half of an image is a box, whose score for a class is how much of that colour it has.
SSD = (
    layer("Input", "", "data", "input_param { shape { dim: [4, 3, 8, 16] } }")
    + layer("Pooling", "data", "map", "pooling_param { pool: AVE kernel_size: 8 stride: 8 }")
    + layer("Permute", "map", "conf", "permute_param { order: [0, 2, 3, 1] }")
    + layer("InnerProduct", "map", "loc", "inner_product_param { num_output: 8 }")
    + layer("PriorBox", "map data", "priors", "prior_box_param { min_size: 8 }")
    + layer(
        "DetectionOutput", "loc conf priors", "out", "detection_output_param { num_classes: 3 }"
    )
)
FLAGS = "-model ssd.prototxt -weights ssd.caffemodel -scale 0.004"


@pytest.fixture
def detect(caffe):
    Path("ssd.prototxt").write_text(SSD)
    Net(SSD, TEST).save("ssd.caffemodel")
    pixels = np.zeros((100, 300, 3), np.uint8)
    pixels[:, :150, 1], pixels[:, 150:, 0] = 150, 225
    Path("photos").mkdir()
    Image.fromarray(pixels).save("photos/a.png")
    Image.new("RGB", (30, 20)).save("photos/a.bmp")
    return lambda line, status=0: caffe("detect", *line.split(), status=status)


def test_boxes_are_printed_in_pixels(detect):
    assert detect(f"photos/a.png {FLAGS}").out.splitlines() == [
        "photos/a.png",
        "  0.9000    150     0   300   100  class 2",
        "  0.6000      0     0   150   100  class 1",
    ]


@pytest.mark.parametrize(
    "labels",
    [
        'green\n"red" <é>\n',
        '\ufeffbackground\r\ngreen\r\n"red" <é>\r\n\r\n',
        '#\nitem { name: "1" label: 1 }\nitem {name:"2" label:2 display_name:\'"red" <é>\'}',
    ],
)
def test_json_with_names(detect, labels):
    Path("names").write_bytes(labels.encode())
    empty, found = json.loads(detect(f"photos {FLAGS} -labels names -json -threshold 0.7").out)
    assert empty == {"file": str(Path("photos/a.bmp")), "width": 30, "height": 20, "objects": []}
    red = {"index": 2, "label": '"red" <é>', "score": pytest.approx(0.9), "box": [150, 0, 300, 100]}
    assert found["objects"] == [red]


def test_pictures(detect):
    Path("names").write_text("green\n猫\n", "utf-8")
    result = detect(f"photos {FLAGS} -output drawn -labels names -threshold 0.7")
    assert "-font" in result.err
    assert sorted(path.name for path in Path("drawn").iterdir()) == ["a.jpg", "a_2.png"]
    before, after = (np.asarray(Image.open(path)) for path in ("photos/a.png", "drawn/a_2.png"))
    is_changed = (before != after).any(axis=2)
    assert is_changed[:, 150].all()
    assert not is_changed[:, :150].any()
    assert not is_changed[20:90, 160:290].any()


def test_an_image_that_cannot_be_read_does_not_stop_the_others(detect):
    Path("broken.jpg").write_text("no image")
    result = detect(f"broken.jpg photos/a.png {FLAGS} -json", status=1)
    assert [list(entry)[-1] for entry in json.loads(result.out)] == ["error", "objects"]


def test_faster_rcnn(detect):
    """Its one proposal is the first cell's anchor, moved right by its own width."""
    inputs = "input_param { shape { dim: [1, 3, 32, 32] } shape { dim: [1, 3] } }"
    text = layer("Input", "", "data im_info", inputs)
    text += layer("Pooling", "data", "map", "pooling_param { global_pooling: true }")
    for name, count in ("scores", 2), ("deltas", 4):
        settings = f"convolution_param {{ num_output: {count} kernel_size: 1 }}"
        text += layer("Convolution", "map", name, settings)
    settings = "proposal_param { ratio: 1 scale: 1 min_size: 0 post_nms_topn: 1 }"
    text += layer("Proposal", "scores deltas im_info", "rois", settings)
    for name, count in ("cls_prob", 3), ("bbox_pred", 12):
        text += layer(
            "InnerProduct", "rois", name, f"inner_product_param {{ num_output: {count} }}"
        )
    Path("net.prototxt").write_text(text)
    net = Net("net.prototxt", TEST)
    net.params["cls_prob"][1].data[...] = 0.1, 0.1, 0.8
    net.params["bbox_pred"][1].data[8] = 1
    net.save("net.caffemodel")
    out = detect("photos/a.png -model net.prototxt -weights net.caffemodel -mean 0 -json").out
    (found,) = json.loads(out)[0]["objects"]
    side = 16 / (1000 / 300) + 1
    assert (found["index"], found["box"]) == (2, pytest.approx([side, 0, 2 * side, side], abs=0.01))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-output photos", "holds the images themselves"),
        ("-output photos/a.png", "would destroy an input"),
        ("photos/a.bmp -output one.png", "-output is a folder"),
        ("-output one.png -font ssd.prototxt", "cannot be read"),
        ("-labels ssd.prototxt", "but the net finds 2 classes"),
        ("-labels labelmap.prototxt", "finds the label 2; add its item"),
        ("-threshold 50", "between 0 and 1"),
        ("-model train.prototxt", "give the deploy prototxt"),
    ],
)
def test_refusals(detect, flags, message):
    Path("labelmap.prototxt").write_text('item { name: "green" label: 1 }')
    Path("train.prototxt").write_text(SSD[: SSD.rindex("layer")])
    assert message in detect(f"photos/a.png {FLAGS} {flags}", status=1).err


def test_an_unknown_mean_is_asked_for(detect):
    result = detect("photos -model ssd.prototxt -weights ssd.caffemodel -output drawn", status=1)
    assert "-mean 0 for pixels from 0 to 255" in result.err
    assert not result.out
    assert not Path("drawn").exists()


def test_batches_give_each_image_its_own_boxes(detect, gpu_flags):
    Image.open("photos/a.png").transpose(Image.FLIP_LEFT_RIGHT).resize((60, 90)).save(
        "photos/b.png"
    )
    Path("photos/a0.jpg").touch()
    line = f"photos photos/a.png {FLAGS} -json {' '.join(gpu_flags)} -batch_size"
    singly, batched = (json.loads(detect(f"{line} {size}", status=1).out) for size in (1, 3))
    assert singly == batched
    assert [len(entry.get("objects", "")) for entry in batched] == [0, 2, 0, 2, 2]
    assert batched[3]["objects"][0]["box"] == [0, 0, 30, 90]


def test_a_video_is_drawn_on(detect):
    pixels = np.asarray(Image.open("photos/a.png"))[:, :, ::-1]
    write_video("clip.mkv", np.stack([pixels, 0 * pixels, pixels]))
    result = detect(f"clip.mkv {FLAGS} -threshold 0.7 -output boxes.mp4")
    box = "  0.9000    150     0   300   100  class 2"
    titles = [f"clip.mkv, frame {frame}" for frame in range(3)]
    assert result.out.splitlines() == [titles[0], box, titles[1], titles[2], box]
    drawn = np.stack(list(open_video("boxes.mp4")))
    assert (drawn[:, 50, 150].max(axis=1) > 100).tolist() == [True, False, True]
    assert drawn[0, 50, 150].min() > 60  # the frame itself has no blue
