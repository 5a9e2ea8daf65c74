"""What surrounds the GPU step: reading a database, and starting up."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import lmdb
import numpy as np
from google.protobuf import text_format

import caffe
from benchmarks.timing import table, time_in_turn
from benchmarks.workloads import Ours, Workload, read_from_lmdb
from caffe.proto import caffe_pb2

_WORKLOAD = Workload("resnet18", True, 128)
_RECORDS = 2048


def _write_solver(folder: Path) -> Path:
    """The workload's solver, with a Data layer on raw 256x256 images in place of its Input."""
    rng = np.random.default_rng(0)
    with lmdb.open(str(folder / "db"), map_size=1 << 30) as db, db.begin(write=True) as writer:
        for index in range(_RECORDS):
            image = rng.integers(256, size=(3, 256, 256), dtype=np.uint8)
            datum = caffe.io.array_to_datum(image, index % 10)
            writer.put(b"%08d" % index, datum.SerializeToString())
    solver = text_format.Parse(_WORKLOAD.solver_text(), caffe_pb2.SolverParameter())
    solver.max_iter = 1
    for layer in solver.train_net_param.layer:
        if layer.type == "Convolution":
            layer.convolution_param.weight_filler.type = "msra"
        elif layer.type == "InnerProduct":
            layer.inner_product_param.weight_filler.type = "xavier"
    transform = {"crop_size": 224, "mirror": True, "mean_value": [104, 117, 123]}
    read_from_lmdb(solver.train_net_param, str(folder / "db"), **transform)
    (folder / "solver.prototxt").write_text(str(solver))
    return folder / "solver.prototxt"


def _seconds_to_first_step(solver: Path, caches: Path) -> float:
    env = {
        **os.environ,
        "CUPY_CACHE_DIR": str(caches / "cupy"),
        "CUDA_CACHE_PATH": str(caches / "driver"),
        "PYCAFFE_LITE_CACHE": str(caches / "ours"),
    }
    flags = ["-solver", str(solver), "-gpu", "0", "-precision", "bf16"]
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "pycaffe_lite", "train", *flags],
        env=env, check=True, capture_output=True,
    )  # fmt: skip
    return time.perf_counter() - start


def report() -> str:
    caffe.set_mode_gpu()
    caffe.set_precision("bf16")
    with tempfile.TemporaryDirectory() as folder:
        solver = _write_solver(Path(folder))
        cold, cached = (_seconds_to_first_step(solver, Path(folder)) for _ in range(2))
        resident, fed = time_in_turn([Ours(_WORKLOAD).run, caffe.SGDSolver(solver).step], steps=40)
    rows = [
        ["A step with its input on the card", f"{resident} ms"],
        ["A step from an LMDB of raw 256x256 images, cropped and mirrored", f"{fed} ms"],
        ["The second's speed, as a share of the first's", f"**{resident.ms / fed.ms:.0%}**"],
        ["`caffe train` for one step, from start to exit, with empty caches", f"**{cold:.1f} s**"],
        ["The same again", f"**{cached:.1f} s**"],
    ]
    return "### Reading data and starting up\n\n" + table([f"{_WORKLOAD} bf16", "Time"], rows)
