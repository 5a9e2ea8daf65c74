from pathlib import Path

import pytest

from tests.support.onnx_models import onnxruntime

NET = """
layer { name: "data" type: "DummyData" top: "x" top: "label"
        dummy_data_param { shape { dim: [4, 3] } shape { dim: 4 } data_filler { value: 1 } } }
layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc" inner_product_param { num_output: 3 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
"""  # noqa: E501
SOLVER = """net: "net.prototxt" base_lr: 0.1 lr_policy: "fixed" max_iter: 2
test_iter: 1 test_interval: 1 snapshot_prefix: "net" """
WEIGHTS = "net_iter_2.caffemodel"


@pytest.fixture(autouse=True)
def _trained(_work_in_tmp_path, caffe):
    Path("net.prototxt").write_text(NET)
    Path("solver.prototxt").write_text(SOLVER)
    caffe("train", "solver.prototxt")


@pytest.mark.parametrize(
    "command",
    [
        ["train", "solver.prototxt"],
        ["test", "net.prototxt", "-weights", WEIGHTS, "-iterations", "2"],
        ["time", "net.prototxt", "-phase", "TEST", "-iterations", "2"],
        ["extract_features", WEIGHTS, "net.prototxt", "fc", "features", "2", "lmdb"],
    ],
    ids=lambda command: command[0],
)
def test_the_flag_reaches_onnx_runtime(caffe, command, monkeypatch):
    runs, run = [], onnxruntime.InferenceSession.run
    monkeypatch.setattr(
        onnxruntime.InferenceSession, "run", lambda *args: runs.append(1) or run(*args)
    )
    caffe(*command, "--engine", "onnxruntime")
    assert runs


def test_the_engine_is_refused_beside_a_gpu(caffe, gpu_flags):
    command = ["test", "net.prototxt", "-weights", WEIGHTS, "-engine", "onnxruntime", *gpu_flags]
    said = caffe(*command, status=int(bool(gpu_flags))).err
    assert ("runs on the CPU" if gpu_flags else "loss = 0.") in said
