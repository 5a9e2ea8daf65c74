#!/usr/bin/env python3
"""Checks that the `cuda` or `cuda12` extra is whole. Run it in a fresh environment; no GPU needed.

Each library must load from its wheel, not from the system, and NVRTC must compile our kernels and
the headers of CuPy's own.
"""

from __future__ import annotations

import sys
from pathlib import Path

import cudnn
import cupy
from cuda.pathfinder import find_nvidia_header_directory, load_nvidia_dynamic_lib
from cupy_backends.cuda.libs import nvrtc

from pycaffe_lite.backends.cuda import launch, nccl


def from_wheel(what: str, path: str | None) -> str:
    if not path or not Path(path).resolve().is_relative_to(Path(sys.prefix).resolve()):
        sys.exit(f"{what} comes from {path}, not from this environment")
    print(f"{what}: {Path(path).resolve().relative_to(Path(sys.prefix).resolve())}")
    return path


def main() -> None:
    for name in ("nvrtc", "cublas", "cudnn", "nccl"):
        from_wheel(name, load_nvidia_dynamic_lib(name).abs_path)
    if fault := nccl.fault():
        sys.exit(f"NCCL cannot be used: {fault}")
    headers = from_wheel("headers", find_nvidia_header_directory("cudart"))
    own = Path(cupy.__file__).parent / "_core" / "include"
    folders = [headers, own, *(own / "cupy" / "_cccl").iterdir()]
    options = [*launch.OPTIONS, "-arch=sm_90", *(f"-I{folder}" for folder in folders)]
    options.append("--device-as-default-execution-space")  # as CuPy does
    sources = [
        launch.kernel("update", "update", RULE="Adam").source,
        launch.kernel("norm", "normalise", T="bf16", V=8, RESIDUAL=1).source,
        "#include <cupy/complex.cuh>\n#include <cupy/carray.cuh>\n",
    ]
    for source in sources:
        program = nvrtc.createProgram(source, "check.cu", [], [])
        try:
            nvrtc.compileProgram(program, options)
        except nvrtc.NVRTCError:
            sys.exit(nvrtc.getProgramLog(program))
    print(
        f"CuPy {cupy.__version__}, cuDNN {cudnn.backend_version()}, NVRTC {nvrtc.getVersion()}: ok"
    )


if __name__ == "__main__":
    main()
