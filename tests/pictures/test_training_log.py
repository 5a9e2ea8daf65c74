import math
import subprocess

import pytest

from pycaffe_lite import FormatError
from pycaffe_lite.cli import main
from pycaffe_lite.pictures.training_log import Curve, read_log

LOSS, RATE = Curve("loss", "train"), Curve("rate", "train")
SOLVER = """
net_param {
  layer { type: "DummyData" top: "x" top: "label"
          dummy_data_param { shape { dim: [4, 3] } shape { dim: 4 } data_filler { value: 1 } } }
  layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc" inner_product_param { num_output: 3 } }
  layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
  layer { name: "accuracy" type: "Accuracy" bottom: "fc" bottom: "label" top: "accuracy"
          include { phase: TEST } }
}
base_lr: 0.1 lr_policy: "step" stepsize: 2 gamma: 0.5 display: 1 max_iter: 4
test_iter: 1 test_interval: 2 test_initialization: false snapshot_after_train: false solver_mode: CPU
"""  # noqa: E501


@pytest.fixture
def curves_of(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "train.log").write_text(text, encoding)
        return read_log(tmp_path / "train.log").curves

    return read


@pytest.fixture
def our_log(tmp_path, capfd):
    (tmp_path / "solver.prototxt").write_text(SOLVER)
    assert main(["train", str(tmp_path / "solver.prototxt"), "-logtostderr"]) == 0
    return capfd.readouterr().err


def test_our_log(curves_of, our_log):
    curves = curves_of(our_log)
    assert curves[RATE] == {0: 0.1, 1: 0.1, 2: 0.05, 3: 0.05}
    assert list(curves[LOSS]) == [0, 1, 2, 3, 4]
    assert curves[LOSS][0] == pytest.approx(math.log(3), rel=1e-5)
    assert curves[Curve("score", "test", "accuracy")] == {2: 1, 4: 1}
    assert curves[Curve("loss", "test", "loss")] == {at: curves[LOSS][at] for at in (2, 4)}
    assert len(curves) == 4


def test_real_caffes_log_gives_the_same_curves(curves_of, our_log, reference_caffe, tmp_path):
    command = [reference_caffe / "bin/caffe", "train", "-solver", "solver.prototxt", "-logtostderr"]
    theirs = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stderr
    ours = {curve: pytest.approx(points, rel=1e-4) for curve, points in curves_of(our_log).items()}
    assert curves_of(theirs) == ours


def test_resumed_runs_several_test_nets_vectors_and_noise(curves_of):
    lines = [
        'name: "Iteration 7, loss = 9"',
        "Iteration 0 (-nan iter/s, 0.1s/20 iters), loss = 2.5",
        "Iteration 20, loss = 7",
        "Iteration 40, loss = 8",
        "Resuming from a.solverstate",
        "Iteration 20, Testing net (#1)",
        "    Test net output #0: per class = 0.25",
        "    Test net output #1: per class = 0.75",
        "    Test net output #2: l2 = 1e-05 (* 0.5 = 5e-06 loss)",
        "Iteration 20, loss = inf",
        "MultiStep Status: Iteration 30, step = 1",
        "Iteration 30, lr = 1e-",
    ]
    text = "\r\n".join(f"I1225 04:07:37.560352  5849 solver.cpp:218] {line}" for line in lines)
    assert curves_of(text, "utf-16") == {
        LOSS: {0: 2.5, 20: math.inf},
        Curve("score", "test 1", "per class"): {20: 0.5},
        Curve("loss", "test 1", "l2"): {20: 1e-5},
    }


def test_a_file_that_is_no_log(curves_of):
    with pytest.raises(FormatError, match=r"train\.log: it has no line like"):
        curves_of(SOLVER)


def test_each_restart_forgets_only_what_follows_it(tmp_path):
    iterations = [at for start in range(0, 60_000, 2) for at in range(start, start + 4)]
    lines = [f"Iteration {at}, loss = {line}\n" for line, at in enumerate([*iterations, 59_999])]
    (tmp_path / "log").write_text("".join(lines))
    (points,) = read_log(tmp_path / "log").curves.values()
    assert list(points) == list(range(60_000))
    assert (points[2], points[59_999]) == (4, len(iterations))
