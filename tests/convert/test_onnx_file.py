"""Bad and huge ONNX files get a clear refusal, and leave nothing behind."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from pycaffe_lite import TEST, Net
from pycaffe_lite.core.errors import FormatError
from tests.support.onnx_cases import Graph


def product(size=40):
    g = Graph(1, size)
    g.Gemm(g.x, g.normal(size, size), g.normal(size))
    return g


@pytest.fixture
def refusal(caffe):
    def run(model, path="net.onnx"):
        if model is not None:
            Path(path).write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        error = caffe("import", path, "-output", "out.prototxt", status=1).err
        assert not list(Path().glob("out.*"))
        return error

    return run


def with_external_data(location, **entries):
    model = product().model()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return model


def test_external_data_beside_the_model_is_read(caffe):
    Path("model").mkdir()
    model = product().model()
    weights = onnx.numpy_helper.to_array(model.graph.initializer[0])
    onnx.save(model, "model/net.onnx", save_as_external_data=True, location="d", size_threshold=0)
    caffe("import", "model/net.onnx", "-output", "net.prototxt")
    (blobs,) = Net("net.prototxt", "net.caffemodel", TEST).params.values()
    np.testing.assert_array_equal(blobs[0].data, weights.T)


@pytest.mark.parametrize("location", ["../private", "{folder}/private", "link", "a/../../private"])
def test_external_data_elsewhere_is_not(refusal, location, tmp_path):
    Path("model/a").mkdir(parents=True)
    Path("private").write_bytes(bytes(6400))
    Path("model/link").symlink_to("../private")
    model = with_external_data(location.format(folder=tmp_path))
    assert "outside the model's folder" in refusal(model, "model/net.onnx")
    hidden = helper.make_node("Constant", [], ["c0"], value=model.graph.initializer[0])
    model.graph.node.insert(0, hidden)
    del model.graph.initializer[0]
    assert "outside the model's folder" in refusal(model, "model/net.onnx")


def test_missing_or_short_external_data(refusal):
    assert '"data", which is missing' in refusal(with_external_data("data"))
    Path("data").write_bytes(bytes(6400))
    assert "beyond the end" in refusal(with_external_data("data", offset=4))
    assert "is damaged" in refusal(with_external_data("data", offset="x"))


def test_other_files(refusal):
    whole = product().model().SerializeToString()
    assert "not a whole ONNX model" in refusal(whole[: len(whole) // 2])
    assert "empty" in refusal(b"")
    assert "Git LFS" in refusal(b"version https://git-lfs.github.com/spec/v1\n")
    assert "PyTorch checkpoint" in refusal(b"PK\x03\x04" + whole)
    assert "caffe export" in refusal(b'layer { name: "a" type: "Input" top: "a" }')
    os.truncate("net.onnx", 2**31)
    assert "more than 2,147,483,647 bytes" in refusal(None)


def test_small_files_that_ask_for_much(refusal):
    model = product().model()
    model.graph.initializer[0].dims[:] = [2**20, 2**20]
    assert "beyond the limit of 2 GiB" in refusal(model)
    model.graph.initializer[0].dims[:] = [2**10, 2**10]
    assert "is damaged" in refusal(model)
    (g := Graph(1, 3, 10**5, 10**5)).Relu(g.x)
    assert "give a smaller one with -shape" in refusal(g.model())
    (g := Graph(1, 1)).Add(g.x, g.ConstantOfShape(g.Mul([10**3, 10**3], 10**3)))
    assert "limits of size" in refusal(g.model())
    (g := Graph(1, 1)).Expand(g.x, [10**6, 10**6])
    assert "limits of size" in refusal(g.model())

    g = Graph(1, 1)
    g.f40(g.x, domain="own")
    model = g.model()
    for depth in range(1, 41):
        calls = [helper.make_node(f"f{depth - 1}", [a], [b], domain="own") for a, b in ("ab", "bc")]
        model.functions.append(helper.make_function("own", f"f{depth}", ["a"], ["c"], calls, []))
    assert "more than 100,000 nodes" in refusal(model)
    model.functions[0].node[0].op_type = "f40"
    assert "calls itself" in refusal(model)


def test_graphs_that_make_no_sense(refusal):
    (g := Graph(1, 3)).Relu("nowhere")
    assert 'no earlier node makes "nowhere"' in refusal(g.model())
    (g := Graph(1, 3, 5, 5)).Conv(g.x, g.normal(2, 4, 3, 3))
    assert "(Conv) is not valid" in refusal(g.model())
    (g := Graph(1, 3)).Reshape(g.x, [2, 2])
    assert "(Reshape) is not valid" in refusal(g.model())


def test_damage_anywhere_gives_an_error_or_a_net(capfd):
    from pycaffe_lite.cli import main

    g = Graph(1, 2, 4, 4)
    y = g.MaxPool(g.Conv(g.x, g.normal(2, 2, 1, 1), pads=[1] * 4), kernel_shape=[2, 2])
    g.Softmax(g.Reshape(g.Resize(y, "", [1.0, 1, 2, 2]), [1, -1]))
    whole, rng = g.model().SerializeToString(), np.random.default_rng(0)
    statuses = set()
    for _ in range(40):
        damaged = bytearray(whole)
        damaged[rng.integers(len(whole))] = rng.integers(256)
        Path("net.onnx").write_bytes(damaged)
        statuses.add(main(["import", "net.onnx", "-output", "net.prototxt"]))
    assert statuses == {0, 1}


@pytest.mark.parametrize(
    "command",
    ["summary", "draw -o a.svg", "export -o a.py", "time", "train -solver", "test -weights"],
)
def test_other_commands_point_to_import(caffe, command):
    product().save(Path("net.onnx"))
    Path("net.prototxt").write_text('layer { name: "a" type: "Input" top: "a" }')
    model = ["-model", "net.prototxt"] * command.startswith("test")
    assert "caffe import" in caffe(*command.split(), "net.onnx", *model, status=1).err


def test_so_does_net():
    with pytest.raises(FormatError, match="caffe import"):
        Net(product().save(Path("net.onnx")), TEST)
