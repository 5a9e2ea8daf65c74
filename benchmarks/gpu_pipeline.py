"""How long `caffe train` takes to start on a GPU."""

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
from benchmarks.timing import table
from benchmarks.workloads import Workload, read_from_lmdb
from caffe.proto import caffe_pb2

_WORKLOAD = Workload("resnet18", True, 128)
_RECORDS = 256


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
    with tempfile.TemporaryDirectory() as folder:
        solver = _write_solver(Path(folder))
        cold, cached = (_seconds_to_first_step(solver, Path(folder)) for _ in range(2))
    rows = [
        ["`caffe train` for one step, from start to exit, with empty caches", f"**{cold:.1f} s**"],
        ["The same again", f"**{cached:.1f} s**"],
    ]
    return "### Starting up\n\n" + table([f"{_WORKLOAD} bf16", "Time"], rows)
