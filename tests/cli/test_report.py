"""`caffe test -report`, on a net whose scores are the means of an image's blue, green and red."""

import html
import re
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from pycaffe_lite import TEST, Net

BODY = """
layer { name: "one" type: "Scale" bottom: "data" top: "one" scale_param { filler { value: 0.01 } } }
layer { name: "mean" type: "Pooling" bottom: "one" top: "mean"
        pooling_param { pool: AVE global_pooling: true } }
layer { name: "accuracy" type: "Accuracy" bottom: "mean" bottom: "label" top: "accuracy" }
"""
SOURCES = {
    "ImageData": 'image_data_param { source: "list.txt" batch_size: 4 shuffle: true rand_skip: 5 }',
    "Data": 'data_param { source: "lmdb" batch_size: 4 shuffle: true }',
    "HDF5Data": 'hdf5_data_param { source: "rows.h5" batch_size: 4 shuffle: true }',
}
LABELS = ["<script>alert(1)</script>", 'a "b" & c', "{{ 7 * 7 }}"]
#: Each image's file, its strongest channel, that channel's level, and its label.
IMAGES = [(f"{i}.png", i % 3, 200, i % 3) for i in range(5)]
IMAGES += [("<i>slight.png", 2, 20, 0), ("sure&wrong.png", 2, 250, 1)]
COMMAND = ["test", "net.prototxt", "-weights", "net.caffemodel", "-report", "report.html"]


def write_net(source, body=BODY):
    text = f'layer {{ name: "in" top: "data" top: "label" {source} }} {body}'
    Path("net.prototxt").write_text(text)
    Net(text, TEST).save("net.caffemodel")


@pytest.fixture(autouse=True)
def _images(_work_in_tmp_path, caffe):
    pixels = np.zeros((len(IMAGES), 3, 4, 4), np.uint8)
    for image, (name, channel, level, _) in zip(pixels, IMAGES):
        image[channel] = level
        Image.fromarray(image[::-1].transpose(1, 2, 0)).save(name)
    Path("list.txt").write_text("".join(f"{name} {label}\n" for name, *_, label in IMAGES))
    Path("labels.txt").write_text("\n".join(LABELS))
    caffe("convert_imageset", "./", "list.txt", "lmdb")
    with h5py.File("rows.h5", "w") as file:
        file.update(data=np.float32(pixels), label=np.float32([image[3] for image in IMAGES]))


def section(name):
    return Path("report.html").read_text("utf-8").split(f'id="{name}"')[1].split("</section>")[0]


@pytest.mark.parametrize("kind", SOURCES)
def test_each_image_counts_once_and_names_stay_text(caffe, kind, gpu_flags):
    write_net(f'type: "{kind}" {SOURCES[kind]}')
    assert "5 of 7 are right" in caffe(*COMMAND, "-labels", "labels.txt", *gpu_flags).err
    cells = re.findall(r">(\d+)</td>", section("confusion"))
    assert list(map(int, cells)) == [2, 0, 1, 0, 2, 1, 0, 0, 1]
    assert re.findall(r">([\d.]+)%</td><td>[\d.]+%", section("classes")) == ["66.7"] * 2 + ["100.0"]
    texts = list(map(html.unescape, re.findall("<bdi>(.*?)</bdi>", section("mistakes"))))
    assert texts[0::3] + texts[1::3] == [LABELS[2], LABELS[2], LABELS[1], LABELS[0]]
    files = ["row 6", "row 5"] if kind == "HDF5Data" else ["sure&wrong.png", "<i>slight.png"]
    assert all(text.endswith(file) for text, file in zip(texts[2::3], files, strict=True))
    assert section("mistakes").count('<img src="data:image/') == 2
    assert not re.search(r'<script|<i>|(src|href)="(?!data:|#)', Path("report.html").read_text())


def test_a_thousand_classes_make_a_small_page(caffe):
    wide = 'layer { name: "fc" type: "InnerProduct" bottom: "mean" top: "fc"'
    wide += " inner_product_param { num_output: 1000 } }\n"
    body = BODY.replace('bottom: "mean" bottom', 'bottom: "fc" bottom')
    write_net(
        f'type: "Data" {SOURCES["Data"]}',
        body.replace('layer { name: "acc', wide + 'layer { name: "acc'),
    )
    assert "0 of 7 are right" in caffe(*COMMAND).err  # as in Accuracy, a tie is wrong
    assert section("confusion").count("<img") == 1
    assert section("classes").count("<tr>") == 1001
    assert Path("report.html").stat().st_size < 200_000


def test_what_has_no_report(caffe):
    source = f'type: "Data" {SOURCES["Data"]}'
    write_net(source)
    assert "there are 7 labels" in caffe(*COMMAND, "-labels", "list.txt", status=1).err
    assert "use one of .html" in caffe(*COMMAND, "-report", "list.txt", status=1).err
    write_net(source, BODY.split('layer { name: "accuracy"')[0])
    assert "needs an Accuracy" in caffe(*COMMAND, status=1).err
    write_net('type: "DummyData" dummy_data_param { shape { dim: [2, 3, 4, 4] } shape { dim: 2 } }')
    assert "seen once" in caffe(*COMMAND, status=1).err
    assert not Path("report.html").exists()


@pytest.mark.parametrize("torn", ["0.png", "4.png"])
def test_an_unreadable_image_does_not_stop_the_others(caffe, torn):
    write_net(f'type: "ImageData" {SOURCES["ImageData"]}')
    Path(torn).write_text("no image")
    Path("2.png").unlink()
    log = caffe(*COMMAND, status=1).err
    assert f"{torn} is in no known image format" in log
    assert "3 of 5 are right" in log
    assert "2 of 7 images could not be read" in log
    assert "sure&amp;wrong.png" in section("mistakes")
    assert "2 image(s) that could not be read" in Path("report.html").read_text("utf-8")


def test_a_card_gets_larger_batches_unless_they_would_mix(caffe, device, gpu_flags):
    source = f'type: "ImageData" {SOURCES["ImageData"]}'
    write_net(source)
    assert f"Running for {2 if device == 'cpu' else 1} it" in caffe(*COMMAND, *gpu_flags).err
    fixed = (
        'layer { type: "Reshape" bottom: "one" top: "r" reshape_param { shape { dim: [4, -1] } } }'
    )
    write_net(source, BODY + fixed)
    assert "Running for 2 it" in caffe(*COMMAND, *gpu_flags).err


def test_the_logged_means_count_each_image_once(caffe, gpu_flags):
    loss = 'layer {{ name: "{0}" type: "SoftmaxWithLoss" bottom: "mean" bottom: "label" top: "{0}"'
    losses = loss.format("loss") + " loss_weight: 2 }\n"
    losses += loss.format("sum") + " loss_weight: 0 loss_param { normalization: NONE } }\n"
    # The fixed batch of this Reshape keeps a card from choosing one that divides the set.
    losses += (
        'layer { type: "Reshape" bottom: "label" top: "r" reshape_param { shape { dim: 4 } } }'
    )
    write_net(f'type: "Data" {SOURCES["Data"]}', BODY + losses)
    log = caffe(*COMMAND, *gpu_flags).err
    scores = np.array([np.eye(3)[channel] * level / 100 for _, channel, level, _ in IMAGES])
    own = scores[range(7), [label for *_, label in IMAGES]]
    mean = np.mean(np.log(np.exp(scores).sum(axis=1)) - own)
    for line, value in ("accuracy =", 5 / 7), ("loss =", mean), ("Loss:", 2 * mean):
        assert float(re.search(rf"\] {line} (\S+)", log)[1]) == pytest.approx(value, rel=1e-4)
    assert float(re.search(r"\] sum = (\S+)", log)[1]) == pytest.approx(4 * mean, rel=1e-4)
