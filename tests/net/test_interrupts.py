"""Ctrl-C at any moment leaves a net usable and right."""

import itertools
import threading

import numpy as np
import pytest

import caffe
from tests.support import ranks
from tests.support.interrupts import interrupt

TEXT = """force_backward: true input: "x" input_shape { dim: [1, 1, 2, 2] }
layer { name: "c" type: "Convolution" bottom: "x" top: "c"
        convolution_param { num_output: 1 kernel_size: 1 weight_filler { value: 1 } } }
layer { name: "r" type: "ReLU" bottom: "c" top: "r" }"""
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@pytest.mark.parametrize("phase", [caffe.TRAIN, caffe.TEST])
@pytest.mark.parametrize("call", ["forward", "backward", "read"])
def test_held_views_stay_live(device, phase, call):
    net = caffe.Net(TEXT if call == "backward" else TEXT.partition("true")[2], phase)
    bias, x = net.params["c"][1].data, net.blobs["x"].data
    y = net.forward()["r"]
    run = {"forward": net.forward, "backward": net.backward, "read": lambda: net.blobs["c"].data}
    for moment in itertools.count():
        if not interrupt(run[call], moment):
            break
        bias[...], x[...] = moment, 1
        net.forward()
        assert (y == moment + 1).all()
    assert moment > 5


def test_no_lock_stays_taken(device):
    net = caffe.Net(TEXT, caffe.TEST)
    net.forward()
    for moment in itertools.count():
        if not interrupt(net.forward, moment):
            break
    other = threading.Thread(target=net.forward, daemon=True)
    other.start()
    other.join(30)
    assert not other.is_alive()


def test_a_data_layer_goes_on_with_the_same_batch_or_the_next(tmp_path):
    records = [ranks.datum(np.zeros((1, 2, 2), np.uint8), label) for label in range(100)]
    ranks.write_lmdb(tmp_path / "db", records)
    text = f"""layer {{ type: "Data" top: "x" top: "y"
                       data_param {{ source: "{tmp_path}/db" batch_size: 1 }} }}"""
    net = caffe.Net(text, caffe.TEST)
    last = net.forward()["y"].item()
    for moment in itertools.count():
        if not interrupt(net.forward, moment):
            break
        before, last = last, net.forward()["y"].item()
        assert (last - before) % 100 in (1, 2)
    assert moment > 20
