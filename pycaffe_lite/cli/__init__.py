"""The `caffe` command and its companion tools."""

from pycaffe_lite.cli.dispatch import main

__all__ = ["main"]
