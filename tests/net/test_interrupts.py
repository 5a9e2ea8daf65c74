"""Ctrl-C at any moment leaves a net usable and right."""

import itertools
import subprocess
import sys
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


FIRST_IMPORT = """
import importlib.machinery, os, signal, sys
import caffe

net = caffe.Net(sys.argv[1], caffe.TEST)
library, loader, started = sys.argv[2], importlib.machinery.ExtensionFileLoader, []
start = loader.exec_module

def start_interrupted(self, module):
    if module.__name__.startswith(library + ".") and not started:
        started.append(False)
        os.kill(os.getpid(), signal.SIGINT)
        start(self, module)
        started.append(True)
    else:
        start(self, module)

loader.exec_module = start_interrupted
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    for _ in range(9):
        net.forward()
except KeyboardInterrupt:
    print("interrupted")
net.blobs["x"].data[...] = 2
print(net.forward(["c"])["c"].sum(), started)
"""
WRITER = """layer { name: "w" type: "HDF5Output" bottom: "r" bottom: "x"
                    hdf5_output_param { file_name: "out.h5" } }"""


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
@pytest.mark.parametrize(("library", "more"), [("onnx", ""), ("h5py", WRITER)], ids=["onnx", "h5"])
def test_a_library_that_a_pass_imports_starts_up_undisturbed(tmp_path, library, more):
    pytest.importorskip(library)
    command = [sys.executable, "-c", FIRST_IMPORT, TEXT.partition("true")[2] + more, library]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, "interrupted\n8.0 [False, True]\n"), done.stderr
