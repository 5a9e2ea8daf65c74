"""Runs `caffe export` on a zoo's nets, with their published weights or else seeded ones.

    python tools/export_zoo.py ZOO [PATTERN ...]

The command itself compares ONNX Runtime with our forward pass. Each file then also has to pass
ONNX's strictest check. The status is 1 if any net fails, apart from those that propose regions.
"""

from __future__ import annotations

import argparse
import contextlib
import csv
import fnmatch
import io
import re
import sys
import tempfile
import warnings
from pathlib import Path

import onnx

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from pycaffe_lite import Net
from pycaffe_lite.cli import main as caffe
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


def export(zoo: Path, row: dict[str, str], folder: Path) -> tuple[bool, str]:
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
    output = folder / "net.onnx"
    with contextlib.redirect_stderr(io.StringIO()) as log:
        status = caffe([*map(str, ["export", model, "-weights", weights, "-o", output]), *flags])
    lines = [line.partition("] ")[2] for line in log.getvalue().splitlines()]
    if status:
        return False, " ".join(lines).replace(f"{zoo}/", "")
    onnx.checker.check_model(output, full_check=True)
    said = (re.search(r"within \S+|^Input .*|.*batch size is fixed.*", line) for line in lines)
    return True, "; ".join(match[0] for match in said if match)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="a folder with MANIFEST.tsv")
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'mtcnn/*'")
    args = parser.parse_args()
    warnings.simplefilter("always")
    with open(args.zoo / "MANIFEST.tsv", encoding="utf-8") as manifest:
        rows = list(csv.DictReader(manifest, delimiter="\t"))
    failures = 0
    for row in rows:
        wanted = any(fnmatch.fnmatch(row["file"], pattern) for pattern in args.patterns)
        if wanted and (row["kind"] == "deploy" or row["file"] in TRAINING_ONLY):
            with tempfile.TemporaryDirectory() as folder:
                worked, report = export(args.zoo, row, Path(folder))
            refused = "Proposal" in row["needs"] and "cannot be exported" in report
            failures += not (worked or refused)
            verdict = "ok" if worked else "refused" if refused else "FAILED"
            print(f"{verdict:8}{row['file']}: {report}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
