"""A small SSD, trained from a database of JPEGs."""

import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from pycaffe_lite import get_solver
from pycaffe_lite.backends import runtime
from pycaffe_lite.engine import segment
from tests.support import box_sets, ssd
from tests.support.resuming import saved_bits, start_training


@pytest.fixture(autouse=True)
def _database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ssd.write_database(box_sets.random_scenes(47, most=2), extension="jpg")


@pytest.mark.parametrize("device", ["cpu", "gpu"], indirect=True)
def test_it_learns_to_find_the_objects(device):
    solver = get_solver(ssd.solver_text('test_interval: 50 max_iter: 200 snapshot_prefix: "s"'))
    solver.keep_best("detection_eval")
    losses = []
    solver.add_callback(on_gradients_ready=lambda: losses.append(solver.net.blobs["loss"].data + 0))
    solver.solve()
    assert np.mean(losses[-20:]) < 0.5 * np.mean(losses[:5])
    assert solver.best.score >= solver.test_results[0]["detection_eval"] > 0.5


def test_one_plan_serves_labels_of_every_length(device, monkeypatch):
    plans, runner = [], segment.Runner
    monkeypatch.setattr(segment, "Runner", lambda *a: plans.append(a[2]) or runner(*a))
    solver, lengths = get_solver(ssd.solver_text("test_interval: 50")), set()
    for _ in range(8):
        solver.step(1)
        label = solver.net.blobs["label"]
        assert label.data.shape == label.shape == (1, 1, label.height, 8)
        assert (label.data[..., 1] > 0).all()
        lengths.add(label.count)
    assert len(lengths) > 2
    (plan,) = plans
    assert not [note for note in plan.notes if "loss" in note]


def test_a_gpu_records_the_whole_step(gpu, monkeypatch):
    backend, programs = runtime.current_backend(), []
    compile = backend.compile
    monkeypatch.setattr(backend, "compile", lambda *a: programs.append(p := compile(*a)) or p)
    get_solver(ssd.solver_text("test_interval: 50")).step(4)
    (program,) = programs
    assert [len(program.recorded[phase]) for phase in ("forward", "backward")] == [1, 1]


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork and SIGKILL")
@pytest.mark.parametrize("where", ["cpu", "gpu"])
def test_a_killed_run_resumes_exactly(where, request):
    flags = ["-snapshot", "latest"]
    if where == "gpu":
        request.getfixturevalue("gpu")
        flags += ["-gpu", "0", "--deterministic"]

    def start(name, max_iter, seed):
        more = f'snapshot_prefix: "{name}/run" max_iter: {max_iter} snapshot: 7 test_interval: 5'
        return start_training(name, ssd.solver_text(more, seed), *flags)

    process = start("broken", 10**6, seed=1)
    try:
        while not Path("broken/run_iter_14.solverstate").exists():
            assert process.is_alive(), Path("broken.log").read_text()
            time.sleep(0.002)
    finally:
        process.kill()
        process.join()
    assert process.exitcode == -signal.SIGKILL

    saved = Path("broken").glob("run_iter_*.solverstate")
    end = max(int(path.stem.split("_")[-1]) for path in saved) // 5 * 5 + 15
    for process in [start("broken", end, seed=2), start("unbroken", end, seed=1)]:
        process.join()
        assert process.exitcode == 0
    logs = [Path(f"{name}.log").read_text() for name in ("broken", "unbroken")]
    assert "Resuming from" in logs[0]
    assert len({log.rpartition("detection_eval = ")[2].split()[0] for log in logs}) == 1
    weights = [saved_bits(f"{name}/run_iter_{end}.caffemodel") for name in ("broken", "unbroken")]
    np.testing.assert_array_equal(*weights)
