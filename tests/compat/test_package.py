import subprocess
import sys
from types import SimpleNamespace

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
    heavy = {"PIL", "cupy", "h5py", "lmdb", "pydot", "scipy", "tqdm"}
    script = (
        f"import caffe, caffe.draw, sys; print({heavy} & sys.modules.keys(), caffe.__version__)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("set() 1.0.0\n", "")


def test_the_log_obeys_init_log():
    script = "import caffe; caffe.init_log(); caffe.log('one'); caffe.init_log(1); caffe.log('two')"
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
