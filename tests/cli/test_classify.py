"""`caffe classify` and `caffe pretrained`, without the hub. The real model: tests/pretrained/."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pycaffe_lite import TEST, CaffeWarning, Net, get_solver
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.blobs import write_blob
from pycaffe_lite.pretrained import resnet18
from tests.support.weights import fill_weights

#: Its scores are the means of the input's channels.
MEANS = """
layer { type: "Input" top: "data" input_param { shape { dim: [10, 3, 4, 4] } } }
layer { name: "one" type: "Scale" bottom: "data" top: "data" }
layer { name: "mean" type: "Pooling" bottom: "data" top: "mean"
        pooling_param { pool: AVE global_pooling: true } }
"""
OWN = ["-model", "net.prototxt", "-weights", "net.caffemodel"]


@pytest.fixture(autouse=True)
def _files(_work_in_tmp_path, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("net.prototxt").write_text(MEANS)
    Net(MEANS, TEST).save("net.caffemodel")
    Path("labels.txt").write_bytes(b"\r\nfirst\r\n \r\nsecond \x1b[2J\r\nthird\r\n")
    Image.new("RGB", (9, 7), (200, 100, 30)).save("orange.png")


@pytest.fixture
def no_hub(monkeypatch):
    def fail(repository, name):
        raise ConnectionError("no route")

    monkeypatch.setattr(pytest.importorskip("huggingface_hub"), "hf_hub_download", fail)


@pytest.fixture(scope="module")
def tensors():
    """A state dict of the right form, with seeded values."""
    net = Net(resnet18.deploy_definition(), TEST)
    fill_weights(net)
    state = {}
    for name, module in resnet18.ResNet18(pb.NetParameter(), 1000).modules.items():
        parts = ("running_mean", "running_var") if name.startswith("bn") else ("weight", "bias")
        state |= {f"{module}.{part}": b.data.copy() for part, b in zip(parts, net.params[name])}
    return state


def save_folder(tensors):
    Path("model").mkdir()
    pytest.importorskip("safetensors.numpy").save_file(tensors, "model/model.safetensors")
    return ["-pretrained", "model"]


def scores(printed):
    pairs = (line.strip().split("  ") for line in printed.out.splitlines()[1:])
    return {name: float(value) for value, name in pairs}


def test_an_own_model_gets_bgr(caffe, gpu_flags):
    printed = caffe("classify", "orange.png", *OWN, "-labels", "labels.txt", *gpu_flags)
    expected = [
        "orange.png",
        "  200.0000  third",
        "  100.0000  second \\x1b[2J",
        "  30.0000  first",
    ]
    assert printed.out.splitlines() == expected


@pytest.mark.parametrize("mean", ["10,20,40", "mean.npy", "mean.binaryproto"])
def test_mean_scale_and_order(caffe, mean):
    image = np.float32([10, 20, 40])[:, None, None] + np.float32([[-1, 1]])
    np.save("mean.npy", image)
    write_blob("mean.binaryproto", np.tile(image, (1, 4, 2))[None], legacy=True)
    flags = ["-mean", mean, "-scale", "0.5", "-rgb", "-top", "2"]
    assert scores(caffe("classify", "orange.png", *OWN, *flags)) == {"class 0": 95, "class 1": 40}


def test_an_unreadable_image_does_not_stop_the_others(caffe):
    printed = caffe("classify", "net.prototxt", "absent.png", "orange.png", *OWN, status=1)
    assert scores(printed)["class 2"] == 200
    assert "net.prototxt is in no known image format" in printed.err
    assert "2 of 3 images could not be read" in printed.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (OWN[:2], "name the model's weights"),
        (["-mean", "1,2,3"], "go with -model"),
        ([*OWN, "-mean", "1,2"], "each of the input's 3 channel"),
        ([*OWN, "-labels", "net.prototxt"], "there are 4 labels, but"),
        (["-pretrained", "absent"], "not a folder with model.safetensors"),
        (
            [],
            "cannot fetch model.safetensors of timm/resnet18.a1_in1k from Hugging Face (no route)",
        ),
    ],
)
def test_mistakes(caffe, no_hub, flags, message):
    assert message in caffe("classify", "orange.png", *flags, status=1).err


def test_a_net_that_is_no_classifier(caffe):
    Path("net.prototxt").write_text(MEANS.replace("global_pooling: true", "kernel_size: 2"))
    assert "{'mean': (1, 3, 3, 3)}" in caffe("classify", "orange.png", *OWN, status=1).err


def test_a_named_folder_needs_no_hub(caffe, no_hub, tensors):
    flags = save_folder(tensors)
    printed = caffe("classify", "orange.png", *flags)
    assert "the classes go by their numbers" in printed.err
    names = {str(index): f"name {index}" for index in range(1000)}
    Path("model/config.json").write_text(json.dumps({"id2label": names}))
    assert caffe("classify", "orange.png", *flags).out == printed.out.replace("class", "name")
    assert len(list(Path("model").iterdir())) == 2


def test_other_tensors_are_refused(caffe, no_hub, tensors):
    flags = save_folder(tensors | {"layer1.2.conv1.weight": np.zeros(1, np.float32)})
    said = caffe("classify", "orange.png", *flags, status=1).err
    assert "it also has 'layer1.2.conv1.weight'" in said
    Path("model/model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    assert "download it again" in caffe("classify", "orange.png", *flags, status=1).err


def test_fine_tuning_on_a_folder(caffe, no_hub, tensors, monkeypatch):
    monkeypatch.setattr(resnet18, "SIZE", 32)
    for name, color in {"red, 1": (200, 0, 0), '"blue"': (0, 0, 200)}.items():
        Path("photos", name, "inner").mkdir(parents=True)
        Path("photos", name, "notes.txt").touch()
        for number in range(5):
            Image.new("RGB", (9, 7), color).save(f"photos/{name}/inner/a {number}.PNG")
    command = ["pretrained", "-output", "out", "-images", "photos", *save_folder(tensors)]
    assert "Found 10 images of 2 classes" in caffe(*command).err
    assert "exists already" in caffe(*command, status=1).err

    folder = Path("out/finetune")
    train, test = ((folder / name).read_text().splitlines() for name in ("train.txt", "test.txt"))
    assert (len(train), len(test), len({*train, *test})) == (8, 2, 10)
    with pytest.warns(CaffeWarning, match='no weights for "fc_own",'):
        solver = get_solver(folder / "solver.prototxt")
    before = {name: blobs[0].data.copy() for name, blobs in solver.net.params.items()}
    np.testing.assert_array_equal(before["res5b_branch2b"], tensors["layer4.1.conv2.weight"])
    solver.step(1)
    changed = {n for n, blobs in solver.net.params.items() if (blobs[0].data != before[n]).any()}
    assert {name[:4] for name in changed} == {"res5", "scal", "fc_o"}
    assert "scale4b_branch2b" not in changed

    solver.net.save("own.caffemodel")
    own = ["-model", folder / "deploy.prototxt", "-weights", "own.caffemodel"]
    printed = caffe("classify", "orange.png", *own, "-labels", folder / "labels.txt")
    assert scores(printed).keys() == {"red, 1", '"blue"'}


def test_a_folder_without_classes_writes_nothing(caffe, no_hub):
    said = caffe("pretrained", "-output", "out", "-images", ".", status=1).err
    assert "one folder of images for each class" in said
    assert not Path("out").exists()
