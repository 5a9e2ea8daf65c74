"""Batches that are sent to the card during the pass before their own."""

import time

import numpy as np
import pytest

import caffe
from pycaffe_lite.core.randomness import set_random_seed
from pycaffe_lite.engine.segment import Segment
from pycaffe_lite.layers.sources.prefetched import PrefetchedSource
from tests.support.data_cases import data
from tests.support.data_inputs import datum, noise, write_lmdb
from tests.support.data_nets import in_scratch_folder, load  # noqa: F401

feeding = pytest.importorskip("pycaffe_lite.backends.cuda.feeding")  # which needs CuPy

CROP = "crop_size: 35 mirror: true mean_value: 9"
TURNED = f"{CROP} max_rotation_angle: 9 distort_param {{ hue_prob: 1 hue_delta: 18 }}"


def note(monkeypatch, log, owner, name):
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: (log.append(name), real(*given))[1])


@pytest.fixture
def events(monkeypatch):
    """What happens to batches, in order. The next one is always ready in time to be sent ahead."""
    log, upcoming = [], PrefetchedSource.upcoming_batch

    def once_ready(layer):
        while not (batch := upcoming(layer)):
            time.sleep(0.001)
        return batch

    monkeypatch.setattr(PrefetchedSource, "upcoming_batch", once_ready)
    note(monkeypatch, log, PrefetchedSource, "next_batch")
    for name in ("__init__", "transform", "wait"):
        note(monkeypatch, log, feeding.CardDelivery, name)
    return log


def new_net(transform):
    """Its batches are large enough to be sent from where they lie."""
    set_random_seed(3)
    return load(data("db", 11, transform))


@pytest.fixture(autouse=True)
def _database(in_scratch_folder):  # noqa: F811
    write_lmdb("db", [datum(noise(3, 256, 256, seed=i), i) for i in range(25)])


def batches(net, count):
    return [net.forward()["data"].copy() for _ in range(count)]


@pytest.mark.parametrize("transform", [CROP, TURNED], ids=["raw", "resampled"])
def test_they_are_the_cpus_also_after_going_back_or_changing_device(any_gpu, events, transform):
    net = new_net(transform)
    found, place = batches(net, 3), net.layers[0].tell()
    assert place.rows == 3 * 11
    lost = batches(net, 2)
    net.layers[0].seek(place)
    found += batches(net, 14)
    for set_mode in (caffe.set_mode_cpu, caffe.set_mode_gpu, caffe.set_mode_cpu):
        set_mode()
        found += batches(net, 2)
    expected = batches(new_net(transform), len(found))
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(lost, expected[3:5])


def test_a_batch_goes_once_and_has_arrived_before_its_buffer_is_reused(any_gpu, events):
    net = new_net(CROP)
    net.forward()
    events.clear()
    batches(net, 2)
    assert events == ["wait", "next_batch", "transform", "__init__"] * 2


def test_in_training_the_reader_is_woken_once_backward_is_queued(any_gpu, events, monkeypatch):
    learner = """
        layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
                inner_product_param { num_output: 25 } }
        layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }"""
    net = data("db", 11, "crop_size: 4") + learner
    solver = caffe.SGDSolver(f'base_lr: 1e-9 lr_policy: "fixed" train_net_param {{ {net} }}')
    solver.step(1)
    note(monkeypatch, events, Segment, "backward")
    note(monkeypatch, events, PrefetchedSource, "wake_reader")
    events.clear()
    solver.step(9)  # more batches than are made ahead
    assert events == ["wait", "next_batch", "transform", "__init__", "backward", "wake_reader"] * 9
