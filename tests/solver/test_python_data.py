"""A Python data layer runs while a GPU ends the last step, which nobody may be able to tell."""

import time

import numpy as np
import pytest

import caffe
from pycaffe_lite import cli
from pycaffe_lite.cli import data_watch, options
from pycaffe_lite.core.errors import CaffeWarning, DataError

#: Large enough for a GPU to fetch it from pinned memory.
SHAPE = (8, 100_000)
SOLVER = """
base_lr: 1e-6 lr_policy: "fixed" momentum: 0.9 random_seed: 1 max_iter: 40
snapshot_after_train: false
train_net_param {
  layer { name: "source" type: "Python" top: "x" top: "label"
          python_param { module: "tests.solver.test_python_data" layer: "Source" } }
  layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc"
          inner_product_param { num_output: 3 weight_filler { type: "xavier" } } }
  layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
}"""


class Source(caffe.Layer):
    """Each pass rewrites one row, so the others must last."""

    def setup(self, bottom, top):
        self.passes = 0
        top[0].reshape(*SHAPE)
        top[1].reshape(SHAPE[0])

    def forward(self, bottom, top):
        top[0].data[self.passes % 8] = np.random.default_rng(self.passes).normal(size=SHAPE[1])
        top[1].data[...] = self.passes % 3
        self.also(top)
        self.passes += 1

    def also(self, top):
        pass


def weights(solver):
    return solver.net.params["fc"][0].data.copy()


def test_a_long_step_equals_single_ones_and_the_layer_sees_each_update(device):
    long, single, seen, expected = caffe.SGDSolver(SOLVER), caffe.SGDSolver(SOLVER), [], []
    long.net.layers[0].also = lambda top: seen.append((long.iter, weights(long).sum()))
    long.step(12)
    for _ in range(12):
        expected.append((single.iter, weights(single).sum()))
        single.step(1)
    assert seen == expected
    unwatched = caffe.SGDSolver(SOLVER)
    unwatched.step(12)
    np.testing.assert_array_equal(weights(unwatched), weights(single))


def test_a_bad_label_leaves_the_weights_and_the_count_as_they_were(device):
    good, bad = caffe.SGDSolver(SOLVER), caffe.SGDSolver(SOLVER)
    good.step(5)
    source = bad.net.layers[0]
    source.also = lambda top: source.passes == 5 and top[1].data.fill(3)
    with pytest.raises(DataError, match=r"label 3 is outside 0\.\.2"):
        bad.step(9)
    assert bad.iter == 5
    np.testing.assert_array_equal(weights(bad), weights(good))


def test_a_bad_batch_is_blamed(device):
    solver = caffe.SGDSolver(SOLVER)
    source = solver.net.layers[0]
    source.also = lambda top: top[0].data.fill(np.nan if source.passes == 4 else 1)
    with pytest.warns(CaffeWarning, match='"source".*the loss is nan at iteration 4'):
        solver.step(9)


@pytest.mark.parametrize("is_slow", [False, True])
def test_a_gpu_that_mostly_waits_for_data_is_reported_once(device, is_slow, monkeypatch, tmp_path):
    """The device's clock is replaced, so that the machine's speed does not matter."""
    said, started = [], time.perf_counter()
    backend = type(data_watch.current_backend())
    monkeypatch.setattr(
        backend, "seconds_between", lambda *marks: is_slow * (time.perf_counter() - started)
    )
    monkeypatch.setattr(
        data_watch, "warn", lambda where, problem: said.append(f"{where}: {problem}")
    )
    monkeypatch.setattr(data_watch, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(data_watch, "_LEAST_ITERATIONS", 2)
    monkeypatch.setattr(data_watch, "_FIRST_START", 1)
    (tmp_path / "solver.prototxt").write_text(SOLVER)
    monkeypatch.setattr(options, "select_device", lambda *flags: None)  # the fixture has
    assert cli.main(["train", "-solver", str(tmp_path / "solver.prototxt")]) == 0
    assert len(said) == (is_slow and device != "cpu")
    assert all('"source" (Python): the GPU waits' in line and "worker" in line for line in said)
