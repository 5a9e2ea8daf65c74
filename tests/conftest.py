import os
from pathlib import Path

import pytest

from pycaffe_lite.backends import runtime
from pycaffe_lite.core import ranks, settings
from tests.support.mirror import MirrorBackend

ROOT = Path(__file__).resolve().parent.parent
_MIRROR = MirrorBackend()


@pytest.fixture(autouse=True)
def _default_runtime():
    """No test inherits another's device, precision, fork or rank.

    The engine is NumPy, since the default would leave later passes to ONNX Runtime.
    """
    runtime.set_engine("numpy")
    yield
    runtime.set_mode_cpu()
    runtime.set_precision("fp32")
    runtime.set_deterministic(False)
    settings.fork.set("")
    ranks.set_solver_rank(0)
    ranks.set_solver_count(1)


@pytest.fixture
def gpu():
    if not runtime.device_count():
        pytest.skip("no NVIDIA GPU")
    runtime.set_mode_gpu()


@pytest.fixture(params=["cpu", "mirror", "gpu"])
def device(request, monkeypatch):
    """Runs a test on the CPU, on a stand-in for a GPU that has its own memory, and on a GPU."""
    if request.param == "gpu":
        request.getfixturevalue("gpu")
    elif request.param == "mirror":
        monkeypatch.setattr(runtime, "_gpu", lambda device_id: _MIRROR)
        runtime.set_mode_gpu()
    return request.param


@pytest.fixture(scope="session")
def shared():
    """The folder of published models and conformance cases, which is not part of the project."""
    path = ROOT.parent / "shared"
    if not (path / "zoo").is_dir():
        pytest.skip("no ../shared folder of published models")
    return path


@pytest.fixture(scope="session")
def reference_caffe():
    """The prefix of a real Caffe 1.0, with bin/python and bin/caffe."""
    prefix = Path(os.environ.get("REFERENCE_CAFFE", "~/.cache/reference-caffe")).expanduser()
    if not (prefix / "bin" / "caffe").exists():
        pytest.skip("no real Caffe; set REFERENCE_CAFFE to its prefix")
    return prefix
