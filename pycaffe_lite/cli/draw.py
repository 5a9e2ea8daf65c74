"""Draws a net's graph, with each layer's output shape, parameters and multiplications.

It needs no weights and never imports a Python layer. Shapes that depend on one, on a layer that is
not supported, or on data that is not there, are left out.

examples:
  caffe draw deploy.prototxt -o net.svg
  caffe draw train_val.prototxt -phase TRAIN -rankdir LR -o net.png
"""

from __future__ import annotations

import argparse

from pycaffe_lite.cli import options
from pycaffe_lite.cli.flags import FlagParser
from pycaffe_lite.cli.outputs import add_output, chosen_output
from pycaffe_lite.core import log
from pycaffe_lite.core.errors import DataError, printable
from pycaffe_lite.formats.files import write_bytes
from pycaffe_lite.graph.build import build_graph
from pycaffe_lite.graph.selection import select_layers
from pycaffe_lite.graph.summary import summarize
from pycaffe_lite.pictures import FORMATS, network


def make_parser() -> FlagParser:
    parser = FlagParser("caffe draw", __doc__)
    options.add_file(parser, "model", "the net's prototxt, or a .caffemodel that holds it")
    add_output(parser, "the picture to write: .svg, .png or .pdf")
    parser.add_argument(
        "--rankdir", choices=network.DIRECTIONS, default="TB", help="default: TB, top to bottom"
    )
    options.add_net(parser, phase="TEST")
    return parser


def run(args: argparse.Namespace) -> None:
    source = options.chosen_file(args, "model")
    output = chosen_output(args, [source], FORMATS)
    file, state = options.read_definition(source, args.phase, args, lenient=True)
    title = [file.message.name or source.name]
    try:
        graph = build_graph(file, state, inspect_only=True)
    except DataError as problem:
        log.warning(f"drawing without shapes and costs: {problem}")
        layers = [network.Drawn(entry.spec) for entry in select_layers(file, state)]
    else:
        summary = summarize(graph)
        layers = [
            network.Drawn(
                node.layer.spec, row.top_shapes or (), row.params or 0, row.multiplications or 0
            )
            for node, row in zip(graph.nodes, summary.layers)
        ]
        params, products = map(network.rounded, (summary.params, summary.multiplications))
        title.append(f"{params} parameters, {products} multiplications for one image")
        if not all(node.is_set_up for node in graph.nodes):
            title.append("not counting the layers whose shapes depend on a Python or unknown layer")
    write_bytes(output, [network.draw(title, layers, args.rankdir, output.suffix[1:].lower())])
    log.info(f"Wrote {printable(str(output))}")
