import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import caffe
from pycaffe_lite.compat import process
from tests.support.format_cases import quiet_environment

MODULES = "caffe caffe._caffe caffe.io caffe.net_spec caffe.coord_map caffe.proto.caffe_pb2"
# What each module defines itself, leaving out what it imports and Boost's container types.
LIST_NAMES = """
import importlib, sys
for name in sys.argv[1:]:
    for key, value in vars(importlib.import_module(name)).items():
        home = getattr(value, "__module__", None) or getattr(value, "__name__", name)
        if home.split(".")[0] in ("caffe", "caffe_pb2") and not key.startswith("_"):
            print(name, key)
"""


def test_we_have_real_caffes_names(reference_caffe, tmp_path):
    command = [reference_caffe / "bin" / "python", "-c", LIST_NAMES, *MODULES.split()]
    output = subprocess.check_output(command, cwd=tmp_path, env=quiet_environment(), text=True)
    names = [line.split() for line in output.splitlines()]
    assert len(names) > 120
    missing = [key for name, key in names if not hasattr(__import__(name, fromlist=["_"]), key)]
    assert [key for key in missing if not key.endswith("Vec") and key != "L"] == []


def test_importing_is_quiet_and_leaves_heavy_libraries_for_later():
    heavy = {"cupy", "cv2", "h5py", "lmdb", "pydot", "scipy", "tqdm"}
    script = (
        f"import caffe, caffe.draw, sys; print({heavy} & sys.modules.keys(), caffe.__version__)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("set() 1.0.0\n", "")


def test_importing_loads_the_modules_that_pycaffe_does():
    """py-faster-rcnn uses both without importing them."""
    script = "import caffe, PIL, google.protobuf as pb; PIL.Image.open, pb.text_format.Merge"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_log_obeys_init_log():
    script = "import caffe; caffe.init_log(); caffe.log('one'); caffe.init_log(1); caffe.log('two')"
    script += "; caffe.init_log(0); caffe.set_logging_disabled(); caffe.log('three')"
    stderr = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert [line.partition("] ")[2] for line in stderr.splitlines()] == ["one"]


def test_timer(device, monkeypatch):
    clock = iter([1.0, 1.25, 5.0, 7.0])
    monkeypatch.setattr(process, "time", SimpleNamespace(perf_counter=lambda: next(clock)))
    timer = caffe.Timer()
    assert timer.ms == 0
    timer.start()
    timer.stop()
    assert timer.ms == timer.ms == 250
    timer.start()
    assert timer.ms == 2000


def test_a_uid_is_bytes():
    assert isinstance(caffe.NCCL.new_uid(), bytes)


def test_protocs_descriptors():
    pb = caffe.proto.caffe_pb2
    assert pb._V1LAYERPARAMETER_LAYERTYPE.values_by_name["RELU"].number == 18
    assert (pb._PHASE, pb._DATUM) == (pb.Phase.DESCRIPTOR, pb.Datum.DESCRIPTOR)


def test_private_methods_that_scripts_call():
    net = caffe.Net(
        """layer { name: "d" type: "MemoryData" top: "x" top: "y"
                   memory_data_param { batch_size: 2 channels: 1 height: 1 width: 1 } }""",
        caffe.TEST,
    )
    net._set_input_arrays(np.ones((2, 1, 1, 1)), np.reshape([4, 5], (2, 1, 1, 1)))
    assert net.forward()["y"].ravel().tolist() == [4, 5]
    assert [batch["y"].tolist() for batch in net._batch({"y": [1, 2, 3]})] == [[1, 2], [3, 0]]


@pytest.mark.parametrize("label", [np.array([3]), np.float32([[3]]), np.array(3), np.uint8(3)])
def test_a_label_may_be_an_array_of_one_number(label):
    assert caffe.io.array_to_datum(np.zeros((1, 1, 1)), label).label == 3


@pytest.mark.parametrize(
    "put",
    [
        lambda blobs, x: blobs.__setitem__(0, x),
        lambda blobs, x: blobs.__setitem__(slice(None), [x]),
        lambda blobs, x: blobs.append(x),
        lambda blobs, x: blobs.extend([x]),
        lambda blobs, x: blobs.insert(0, x),
    ],
)
def test_an_array_is_refused_where_a_blob_belongs(put):
    blobs = caffe._caffe.BlobVec([first := caffe.Blob(1)])
    with pytest.raises(TypeError, match=r"blob\.data\[\.\.\.\] = values"):
        put(blobs, np.ones(1))
    assert blobs == [first]
    put(blobs, second := caffe.Blob(1))
    assert second in blobs
