"""Prints every table that this machine can measure: python -m benchmarks [--zoo FOLDER]"""

from __future__ import annotations

import argparse
import subprocess
import sys

from pycaffe_lite.backends import runtime

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--zoo", help="a folder of published deploy files; see docs/benchmarks.md")
parser.add_argument("--corpus", nargs="+", help="folders of prototxts, for the GPU")
arguments = parser.parse_args()
zoo, corpus = arguments.zoo, arguments.corpus
failed = False
for name in ["gpu"] * bool(runtime.device_count()) + ["cpu", "onnx_engine"]:
    print(f"\n## benchmarks.{name}\n", flush=True)
    command = [sys.executable, "-m", f"benchmarks.{name}", *(["--zoo", zoo] if zoo else [])]
    command += ["--corpus", *corpus] if corpus and name == "gpu" else []
    failed |= subprocess.run(command).returncode != 0
sys.exit(failed)
