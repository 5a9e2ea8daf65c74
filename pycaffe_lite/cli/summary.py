"""Shows each layer's output shape, parameters and multiplications, and the memory needed.

It needs no weights, needs data only where the prototxt leaves a shape open, and never imports a
Python layer: shapes that only its code knows are shown as ?, as are those after a layer that is
not supported. Multiplications are those of matrix products and convolutions, for one image.
With -shape, it shows the deploy net for such an input.

examples:
  caffe summary deploy.prototxt
  caffe summary train_val.prototxt -phase TRAIN -json
"""

from __future__ import annotations

import argparse
import contextlib
import json
from dataclasses import asdict
from pathlib import Path

from pycaffe_lite.cli import options
from pycaffe_lite.cli.flags import FlagParser
from pycaffe_lite.core.arrays import Shape
from pycaffe_lite.core.errors import CaffeError, DataError, DefinitionError, warn
from pycaffe_lite.export.caffe.deploy import deploy_definition
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.definitions import NetFile
from pycaffe_lite.formats.kinds import Kind, kind_of_file
from pycaffe_lite.graph.build import build_graph
from pycaffe_lite.graph.dag import Graph
from pycaffe_lite.graph.summary import summarize, table


def make_parser() -> FlagParser:
    parser = FlagParser("caffe summary", __doc__)
    options.add_file(parser, "model", "the net's prototxt, or a .caffemodel that holds it")
    parser.add_switch("json", "print JSON instead of a table")
    options.add_shape(parser)
    options.add_net(parser, phase="TEST")
    parser.set_defaults(phase=None)
    return parser


def run(args: argparse.Namespace) -> None:
    summary = summarize(_graph(args))
    print(json.dumps(asdict(summary)) if args.json else table(summary))


def _graph(args: argparse.Namespace) -> Graph:
    """Without `-phase`, a TEST net that lacks its data or its source gives way to the TRAIN net."""
    path = options.chosen_file(args, "model")
    file, state = options.read_definition(path, args.phase or "TEST", args, lenient=True)
    if args.shape:
        return _deploy_graph(file, state, args.shape, [])
    try:
        return build_graph(file, state, inspect_only=True)
    except (DataError, DefinitionError) as error:
        if kind_of_file(path) is Kind.WEIGHTS:  # whose data is seldom at hand
            graph = _deploy_graph(file, state, {}, [path])
            warn(error.where, f"{error.problem}; this is the deploy net, at a size that fits")
            return graph
        rules = (rule for layer in file.message.layer for rule in layer.include)
        is_for_training = {rule.phase for rule in rules if rule.HasField("phase")} == {pb.TRAIN}
        if not args.phase and (is_for_training or isinstance(error, DataError)):
            state.phase = pb.TRAIN
            with contextlib.suppress(CaffeError):
                graph = build_graph(file, state, inspect_only=True)
                warn(error.where, f"{error.problem}, so this is the TRAIN net")
                return graph
        raise


def _deploy_graph(
    file: NetFile, state: pb.NetState, shapes: dict[str, Shape], weights: list[Path]
) -> Graph:
    deploy = deploy_definition(file, state, (), shapes, weights, rough=True)
    return build_graph(deploy.file, pb.NetState(phase=pb.TEST), inspect_only=True)
