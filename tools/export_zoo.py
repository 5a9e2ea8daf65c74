"""Runs `caffe export` on a zoo's nets, with their published weights or else seeded ones.

    python tools/export_zoo.py ZOO [PATTERN ...] [--pytorch | --free_size]

The command itself compares ONNX Runtime with our forward pass. Each file then also has to pass
ONNX's strictest check. A PyTorch module has to give our outputs, and every inner blob, within 1e-3.
The status is 1 if any net fails, apart from those with layers that the format does not have.
"""

from __future__ import annotations

import argparse
import contextlib
import csv
import fnmatch
import io
import re
import runpy
import sys
import tempfile
import warnings
from pathlib import Path

import onnx

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from pycaffe_lite import Net
from pycaffe_lite.cli import main as caffe
from pycaffe_lite.export.part import select_part
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.definitions import read_net, write_text
from tests.support.full_nets import with_input
from tests.support.weights import fill_weights

#: Classifiers that the zoo has only as training files, and the shape of their images.
TRAINING_ONLY = {
    "nin/train_val.prototxt": (1, 3, 224, 224),
    "resnet10-preact/train.prototxt": (1, 3, 224, 224),
    "resnet18-nvcaffe/train_val.prototxt": (1, 3, 224, 224),
    "resnet20-cifar/trainval.prototxt": (1, 3, 32, 32),
}


def export(
    zoo: Path, row: dict[str, str], folder: Path, args: argparse.Namespace
) -> tuple[bool, str]:
    """Whether it worked, and what the command said."""
    model, weights, flags = zoo / row["file"], zoo / row["weights"], []
    if shape := TRAINING_ONLY.get(row["file"]):
        definition = read_net(model).message
        for layer in definition.layer:
            layer.type = layer.type.replace("ImageData", "Data")
        definition = with_input(definition, shape)
        write_text(model := folder / "net.prototxt", definition)
        loss = next(layer for layer in definition.layer if layer.type == "SoftmaxWithLoss")
        flags = ["-outputs", loss.bottom[0]]
    if row["weights"] == "-":
        net = Net(model, pb.TEST)
        fill_weights(net)
        net.save(weights := folder / "net.caffemodel")
        del net
    output = folder / ("net.py" if args.pytorch else "net.onnx")
    flags += ["-free_size"] * args.free_size
    with contextlib.redirect_stderr(io.StringIO()) as log:
        status = caffe([*map(str, ["export", model, "-weights", weights, "-o", output]), *flags])
    lines = [line.partition("] ")[2] for line in log.getvalue().splitlines()]
    if status:
        return False, " ".join(lines).replace(f"{zoo}/", "")
    if args.pytorch:
        return compare_module(Net(model, weights, pb.TEST), output)
    onnx.checker.check_model(output, full_check=True)
    said = (re.search(r"within \S+|^Input .*|.* (is|are) fixed.*", line) for line in lines)
    return True, "; ".join(match[0] for match in said if match)


def compare_module(net: Net, path: Path) -> tuple[bool, str]:
    """The module that the command wrote, and then one that returns all blobs on the way."""
    from tests.support import torch_modules as modules

    written = runpy.run_path(str(path))
    part = select_part(net._graph, written["OUTPUTS"])
    inner = list({value.name: None for node in part.nodes for value in node.outputs})
    inner = [name for name in inner if name not in part.inputs]
    inputs = modules.draw_inputs(part)
    modules.run_net(net, part, inputs)
    errors = list(modules.errors(written, net, inputs).items())
    errors += modules.errors(modules.export_module(net, inner, path), net, inputs).items()
    worst, error = max(errors, key=lambda pair: pair[1])
    return error <= 1e-3, f"{len(inner)} blobs within {error:.1e} ({worst})"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="a folder with MANIFEST.tsv")
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'mtcnn/*'")
    parser.add_argument("--pytorch", action="store_true", help="export modules; needs PyTorch")
    parser.add_argument("--free_size", action="store_true", help="pass -free_size on")
    args = parser.parse_args()
    warnings.simplefilter("always")
    with open(args.zoo / "MANIFEST.tsv", encoding="utf-8") as manifest:
        rows = list(csv.DictReader(manifest, delimiter="\t"))
    failures = 0
    for row in rows:
        wanted = any(fnmatch.fnmatch(row["file"], pattern) for pattern in args.patterns)
        if wanted and (row["kind"] == "deploy" or row["file"] in TRAINING_ONLY):
            with tempfile.TemporaryDirectory() as folder:
                worked, report = export(args.zoo, row, Path(folder), args)
            lacking = ("Proposal", "PriorBox") if args.pytorch else ()
            refused = (
                any(kind in row["needs"] for kind in lacking) and "cannot be exported" in report
            )
            failures += not (worked or refused)
            verdict = "ok" if worked else "refused" if refused else "FAILED"
            print(f"{verdict:8}{row['file']}: {report}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
