"""Writes a net's TEST phase as an ONNX model, after checking it in ONNX Runtime.

The model has standard operators only, the net's input and output names, and a free batch size.

examples:
  caffe export -model deploy.prototxt -weights net.caffemodel -output net.onnx
  caffe export train_val.prototxt -weights net.caffemodel -outputs fc7 -output features.onnx
"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from pycaffe_lite.backends import runtime
from pycaffe_lite.cli import options
from pycaffe_lite.cli.flags import FlagParser, UsageError, comma_list
from pycaffe_lite.cli.outputs import add_output, chosen_output
from pycaffe_lite.core import log
from pycaffe_lite.core.errors import printable
from pycaffe_lite.formats.files import write_bytes
from pycaffe_lite.graph.dag import Node
from pycaffe_lite.layers.base import SourceLayer
from pycaffe_lite.net import Net

if TYPE_CHECKING:
    from onnx import ValueInfoProto


def make_parser() -> FlagParser:
    parser = FlagParser("caffe export", __doc__)
    options.add_file(parser, "model", "the net's prototxt")
    parser.add_argument("--weights", type=comma_list, metavar="A,B", help=".caffemodel files")
    add_output(parser, "the .onnx file to write")
    parser.add_argument(
        "--outputs",
        type=comma_list,
        default=[],
        metavar="A,B",
        help="blobs to be the model's outputs; default: the net's",
    )
    options.add_net(parser)
    return parser


def run(args: argparse.Namespace) -> None:
    source = options.chosen_file(args, "model")
    output = chosen_output(args, [source, *(args.weights or ())])
    from pycaffe_lite.onnx_export.check import check
    from pycaffe_lite.onnx_export.export import plan_export

    runtime.set_mode_cpu()
    definition = options.read_definition(source, "TEST", args)
    net = Net._build(*definition, inspect_only=True)
    export = plan_export(net._graph, args.outputs)
    if not all(node.is_set_up for node in net._graph.nodes):
        # -outputs stops before a Python layer, but the weights load only into a whole net.
        net = Net._build(*definition)
        export = plan_export(net._graph, args.outputs)
    if args.weights:
        net._copy_from(args.weights)
    elif any(node.layer.blobs and not node.layer.spec.blobs for node in export.nodes):
        raise UsageError("name the weights to export: -weights FILE")

    def run_layer(node: Node) -> None:
        if isinstance(node.layer, SourceLayer):  # it was built without its first batch
            for value, values in zip(node.outputs, node.layer.initial_batch() or ()):
                net._graph.blobs[value.blob].storage.store(values)
        net._forward(node.index, node.index)

    model = export.model()
    difference = check(export, run_layer)
    write_bytes(output, [model.SerializeToString()])
    for side, ends in (("Input", model.graph.input), ("Output", model.graph.output)):
        for end in ends:
            log.info(f"{side} {_describe(end)}")
    log.info(f"ONNX Runtime gives our values to within {difference:.1e} of each blob's largest.")
    log.info(f"Wrote {printable(str(output))}")


def _describe(end: ValueInfoProto) -> str:
    sizes = [size.dim_param or str(size.dim_value) for size in end.type.tensor_type.shape.dim]
    return printable(f"{end.name}: {' x '.join(sizes) or 'a scalar'}")
