"""Shows the properties of the GPUs.

example:
  caffe device_query -gpu 0
"""

from __future__ import annotations

import argparse

from pycaffe_lite.backends import runtime
from pycaffe_lite.cli.flags import FlagParser
from pycaffe_lite.cli.options import gpu_ids
from pycaffe_lite.core import log


def make_parser() -> FlagParser:
    parser = FlagParser("caffe device_query", __doc__)
    parser.add_argument("--gpu", default="all", metavar="0,1", help="which GPUs; default: all")
    return parser


def run(args: argparse.Namespace) -> None:
    ids = gpu_ids(args.gpu)
    log.info(f"Querying GPUs {args.gpu}")
    for device_id in ids:
        for name, value in runtime.describe_device(device_id).items():
            log.info(f"{name + ':':<30} {value}")
