import struct
import sys
from pathlib import Path

import pytest

from tests.support.training import snapshots, start_command, write_solver

events = pytest.importorskip("tensorboardX.proto.event_pb2", reason="no tensorboard extra")


def curves(folder):
    """Each record is a length, its checksum, an event and its checksum."""
    (file,) = Path(folder).iterdir()
    data, found = file.read_bytes(), {}
    while data:
        (size,) = struct.unpack_from("<Q", data)
        event, data = events.Event.FromString(data[12 : 12 + size]), data[16 + size :]
        for value in event.summary.value:
            found.setdefault(value.tag, {})[event.step] = value.simple_value
    return found


def test_losses_tests_rate_and_speed_are_written(caffe):
    settings = "display: 1 max_iter: 2 test_iter: 1 test_interval: 2 gamma: 0.5"
    caffe("train", write_solver(settings, policy="exp"), "-tensorboard", "s3:runs/a")
    found = curves("s3:runs/a")
    assert found.pop("solver/iterations_per_second")[1] > 0
    assert found == {
        "train/loss": {0: 2, 1: 0.5},
        "solver/loss": {0: 2, 1: 0.5},
        "solver/lr": {0: 0.5, 1: 0.25},
        "test/loss": {0: 2, 2: 0.28125},
    }


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_training_goes_on_when_the_curves_cannot_be_written():
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    solver = write_solver("display: 1 max_iter: 200")
    with start_command("train", solver, "-tensorboard", "curves", preexec_fn=limit) as job:
        try:
            log = job.communicate(timeout=120)[1]
        finally:
            job.kill()
    assert (job.returncode, log.count("the curves end here"), "Traceback" in log) == (0, 1, False)
    assert snapshots() == ["solver_iter_200.caffemodel", "solver_iter_200.solverstate"]


def test_a_run_that_resumes_at_once_keeps_the_earlier_curves(caffe):
    for last in (2, 4):
        solver = write_solver(f"display: 1 max_iter: {last}")
        caffe("train", solver, "-snapshot", "latest", "-tensorboard", "curves")
    assert len(list(Path("curves").iterdir())) == 2
