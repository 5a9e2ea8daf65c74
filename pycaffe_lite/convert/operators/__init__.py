"""The table of ONNX's operators, each as Caffe's layers."""

from pycaffe_lite.convert.operators import arithmetic, moves, products  # noqa: F401
from pycaffe_lite.convert.operators.site import OPERATORS, Site

__all__ = ["OPERATORS", "Site"]
