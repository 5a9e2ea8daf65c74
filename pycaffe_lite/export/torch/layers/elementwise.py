"""Layers that work value by value."""

from __future__ import annotations

from pycaffe_lite.export.part import NotExportable
from pycaffe_lite.export.torch.site import Site, affine, call, converts, number, reshaped
from pycaffe_lite.layers.activations import BNLL, ELU, AbsVal, Clip, Sigmoid, Swish, TanH, Threshold
from pycaffe_lite.layers.base import Layer
from pycaffe_lite.layers.dropout import Dropout
from pycaffe_lite.layers.eltwise import Eltwise
from pycaffe_lite.layers.forks.axpy import Axpy
from pycaffe_lite.layers.forks.relu6 import ReLU6
from pycaffe_lite.layers.power import Exp, Log, Power
from pycaffe_lite.layers.prelu import PReLU
from pycaffe_lite.layers.relu import ReLU

_FUNCTIONS: dict[type[Layer], str] = {
    AbsVal: "torch.abs",
    BNLL: "F.softplus",
    Sigmoid: "torch.sigmoid",
    TanH: "torch.tanh",
}
#: These give a new tensor, which their backward pass does not read.
_OVERWRITABLE = {"BatchNorm", "Concat", "Convolution", "Eltwise", "InnerProduct", "Scale"}


@converts(*_FUNCTIONS)
def one_function(s: Site[Layer]) -> str:
    return call(_FUNCTIONS[type(s.layer)], "{0}")


@converts(ReLU)
def relu(s: Site[ReLU]) -> str:
    if s.layer.slope:
        return call("F.leaky_relu", "{0}", s.layer.slope)
    before = s.part.graph.nodes[s.node.inputs[0].producer].layer.type
    in_place = s.node.is_in_place(0) and before in _OVERWRITABLE
    return call("F.relu_" if in_place else "F.relu", "{0}")


@converts(ReLU6)
def relu6(s: Site[ReLU6]) -> str:
    if s.layer.slope:
        return call("F.leaky_relu", "{0}", s.layer.slope) + ".clamp(max=6)"
    return "F.relu6({0})"


@converts(PReLU)
def prelu(s: Site[PReLU]) -> str:
    slopes = reshaped(s.params[0], -1)
    return s.module(call("nn.PReLU", slopes.values.size), weight=slopes) + "({0})"


@converts(ELU)
def elu(s: Site[ELU]) -> str:
    return call("F.elu", "{0}", alpha=(s.layer.alpha, 1))


@converts(Swish)
def swish(s: Site[Swish]) -> str:
    return f"{{0}} * torch.sigmoid({affine('{0}', s.layer.beta)})"


@converts(Clip)
def clip(s: Site[Clip]) -> str:
    """Where the limits cross, Caffe's lower one wins and PyTorch's upper one."""
    return call("{0}.clamp", s.layer.min, max(s.layer.min, s.layer.max))


@converts(Threshold)
def threshold(s: Site[Threshold]) -> str:
    return f"({{0}} > {number(s.layer.spec.threshold_param.threshold)}).to({{0}}.dtype)"


@converts(Power)
def power(s: Site[Power]) -> str:
    u = affine("{0}", s.layer.scale, s.layer.shift)
    return u if s.layer.power == 1 else call("torch.pow", u, s.layer.power)


@converts(Exp)
def exp(s: Site[Exp]) -> str:
    factor = s.layer.log_base
    return call("torch.exp", affine("{0}", factor * s.layer.scale, factor * s.layer.shift))


@converts(Log)
def log(s: Site[Log]) -> str:
    y = call("torch.log", affine("{0}", s.layer.scale, s.layer.shift))
    return affine(y, 1 / s.layer.log_base)


@converts(Dropout)
def dropout(s: Site[Dropout]) -> str:
    if s.layer.random:
        raise NotExportable("it draws random numbers in testing")
    y = s.module(call("nn.Dropout", min(max(s.layer.ratio, 0), 1))) + "({0})"
    return y if s.layer.spec.dropout_param.scale_train else affine(y, 1 - s.layer.ratio)


@converts(Eltwise)
def eltwise(s: Site[Eltwise]) -> str:
    if s.layer.operation == "MAX":
        return f"torch.stack([{', '.join(s.bottoms)}]).max(0).values"
    if s.layer.operation == "PROD":
        return " * ".join(s.bottoms)
    return " + ".join(map(affine, s.bottoms, s.layer.coeffs)).replace("+ -1.0 *", "-")


@converts(Axpy)
def axpy(s: Site[Axpy]) -> str:
    missing = len(s.node.bottom_shapes[1]) - s.rank
    return (f"{{0}}[...{', None' * missing}]" if missing else "{0}") + " * {1} + {2}"
