"""Outputs that are read after each pass go straight into their host arrays, behind the pass."""

import numpy as np
import pytest

import caffe
from tests.support.small_nets import layer, small_net

staging = pytest.importorskip("pycaffe_lite.backends.cuda.staging")  # which needs CuPy


@pytest.fixture
def ways(monkeypatch):
    """How each output came: `download` waits, `download_soon` is staged, and the other direct."""
    log = []

    def note(name):
        real = getattr(staging.Staging, name)
        monkeypatch.setattr(
            staging.Staging, name, lambda *given: (log.append(name), real(*given))[1]
        )

    for name in ("download", "download_soon", "download_into"):
        note(name)
    return log


def doubler(size):
    return small_net(
        layer("Power", "x", "y", "power_param { scale: 2 }"),
        force_backward=False,
        x=np.ones((1, size)),
    )


@pytest.mark.parametrize("size", [100, 20_000, 1_100_000])
def test_each_pass_gives_its_own_values(any_gpu, ways, size):
    net, held = doubler(size), None
    for value in range(6):
        ways.clear()
        found = net.forward(x=np.full((1, size), value, np.float32))["y"]
        assert (found == 2 * value).all()
        held = found if value > 2 else None
        found[...] = -1
        del found
    assert ways == ["download_into", *["download_soon"] * (size == 100)]
    assert np.shares_memory(held, net.blobs["y"].data)


def test_an_output_that_is_no_longer_read_stays_on_the_card(any_gpu, ways):
    net = doubler(20_000)
    for _ in range(4):
        net.forward()
    ways.clear()
    for value in range(3):
        net.blobs["x"].data[...] = value
        net._forward(0, len(net.layers) - 1)
    assert ways == ["download_into"]
    assert (net.blobs["y"].data == 4).all()


def test_a_download_that_nobody_waited_for_spoils_nothing(any_gpu):
    net = doubler(100)
    for _ in range(4):
        net.forward()
    net._forward(0, len(net.layers) - 1)
    caffe.set_mode_cpu()
    assert (net.forward(x=np.full((1, 100), 5, np.float32))["y"] == 10).all()
