"""Draws a net's graph, with each layer's output shape, parameters and multiplications.

It needs no weights and never imports a Python layer. A net that has one, or whose shapes are in
data that is not there, is drawn without shapes and costs.

examples:
  caffe draw deploy.prototxt -o net.svg
  caffe draw train_val.prototxt -phase TRAIN -rankdir LR -o net.png
"""

from __future__ import annotations

import argparse

from pycaffe_lite import log
from pycaffe_lite.cli import options
from pycaffe_lite.cli.flags import FlagParser
from pycaffe_lite.cli.outputs import add_output, chosen_output
from pycaffe_lite.cli.summary import summarize
from pycaffe_lite.errors import CaffeError, DataError, printable
from pycaffe_lite.formats.files import write_bytes
from pycaffe_lite.graph.selection import select_layers
from pycaffe_lite.net import Net
from pycaffe_lite.pictures import FORMATS, network


def make_parser() -> FlagParser:
    parser = FlagParser("caffe draw", __doc__)
    options.add_file(parser, "model", "the net's prototxt")
    add_output(parser, "the picture to write: .svg, .png or .pdf")
    parser.add_argument(
        "--rankdir", choices=network.DIRECTIONS, default="TB", help="default: TB, top to bottom"
    )
    options.add_net(parser, phase="TEST")
    return parser


def run(args: argparse.Namespace) -> None:
    source = options.chosen_file(args, "model")
    output = chosen_output(args, [source], FORMATS)
    file, state = options.read_definition(source, args.phase, args)
    title = [file.message.name or source.name]
    try:
        graph = Net._build(file, state, inspect_only=True)._graph
    except CaffeError as problem:
        is_python = problem.where is not None and problem.where.layer_type == "Python"
        if not (is_python or isinstance(problem, DataError)):
            raise
        log.warning(f"drawing without shapes and costs: {problem}")
        layers = [network.Drawn(entry.spec) for entry in select_layers(file, state)]
    else:
        summary = summarize(graph)
        layers = [
            network.Drawn(node.layer.spec, row.top_shapes, row.params, row.multiplications)
            for node, row in zip(graph.nodes, summary.layers)
        ]
        params, products = map(network.rounded, (summary.params, summary.multiplications))
        title.append(f"{params} parameters, {products} multiplications for one image")
    write_bytes(output, [network.draw(title, layers, args.rankdir, output.suffix[1:].lower())])
    log.info(f"Wrote {printable(str(output))}")
