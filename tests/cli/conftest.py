import pytest

from pycaffe_lite.backends import runtime
from pycaffe_lite.cli import main


@pytest.fixture(autouse=True)
def _work_in_tmp_path(tmp_path, monkeypatch):
    """Snapshots go to the working folder, and no log file to the temporary one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOG_logtostderr", "1")
    monkeypatch.delenv("GLOG_minloglevel", raising=False)


@pytest.fixture
def caffe(capfd):
    """Runs the command in this process, checks its status, and returns what it printed."""

    def run(*arguments, status=0):
        capfd.readouterr()
        actual = main([str(argument) for argument in arguments])
        printed = capfd.readouterr()
        assert actual == status, printed.err
        return printed

    return run


@pytest.fixture
def gpu_flags(device, monkeypatch):
    """The flags that make a command run on `device`."""
    if device == "mirror":
        monkeypatch.setattr(runtime, "describe_device", lambda device_id: {"Name": "Mirror"})
    return [] if device == "cpu" else ["-gpu", "0"]
