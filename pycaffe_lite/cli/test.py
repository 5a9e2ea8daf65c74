"""Scores a model: the mean of each output over several batches.

example:
  caffe test -model train_val.prototxt -weights lenet_iter_10000.caffemodel -iterations 100
"""

from __future__ import annotations

import argparse

from pycaffe_lite.cli import options
from pycaffe_lite.cli.engine import add_engine, select_engine
from pycaffe_lite.cli.flags import FlagParser, UsageError, comma_list, positive
from pycaffe_lite.cli.progress import progress
from pycaffe_lite.core import log
from pycaffe_lite.core.errors import printable
from pycaffe_lite.solver.scores import MeanScores, elements, score_lines


def make_parser() -> FlagParser:
    parser = FlagParser("caffe test", __doc__)
    options.add_file(parser, "model", "the net's prototxt; its TEST phase is run")
    parser.add_argument("--weights", type=comma_list, metavar="A,B", help=".caffemodel files")
    parser.add_argument(
        "--iterations", type=positive, default=50, metavar="N", help="batches; default: 50"
    )
    options.add_device(parser)
    add_engine(parser)
    options.add_net(parser)
    return parser


def run(args: argparse.Namespace) -> None:
    model = options.chosen_file(args, "model")
    if not args.weights:
        raise UsageError("name the weights to score: -weights FILE")
    options.select_device(args.gpu, args.precision)
    select_engine(args.engine)
    net = options.load_net(model, "TEST", args)
    net._copy_from(args.weights)
    log.info(f"Running for {args.iterations} iterations.")
    means = MeanScores(net)
    with progress("Testing", args.iterations) as bar:
        for batch in range(args.iterations):
            for name, value in elements(means.add_batch()):
                log.routine(f"Batch {batch}, {printable(name)} = {value:g}")
            bar.annotate(f"loss {means.loss:.4g}")
            bar.advance()
    log.info(f"Loss: {means.loss:g}")
    for line in score_lines(net, means.scores):
        log.info(line)
