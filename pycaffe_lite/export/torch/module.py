"""Puts a module's source and its state dict together."""

from __future__ import annotations

import builtins
import functools
import re
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from pycaffe_lite.export.files import write_with_weights
from pycaffe_lite.export.part import NotExportable, Part, refuse_layers
from pycaffe_lite.export.torch import forward, layers  # noqa: F401
from pycaffe_lite.export.torch.forward import Statement
from pycaffe_lite.export.torch.names import Names
from pycaffe_lite.export.torch.site import CONVERTERS, Attributes, Site, Weight
from pycaffe_lite.formats.files import write_bytes
from pycaffe_lite.graph.dag import Node, Value

#: These go around the layer before them, as in `F.relu(self.bn(self.conv(x)))`.
_WRAPPERS = {
    "BatchNorm",
    "BN",
    "Dropout",
    "ELU",
    "PReLU",
    "ReLU",
    "ReLU6",
    "Scale",
    "Sigmoid",
    "TanH",
}

_SOURCE = '''"""A Caffe net as a PyTorch module. `load()` returns it with its weights."""

from pathlib import Path

import torch
from safetensors.torch import load_model
from torch import nn
from torch.nn import functional as F

# The blobs that `forward` takes, with their shapes in the prototxt, and those that it returns.
INPUTS = {inputs}
OUTPUTS = {outputs}


class Model(nn.Module):
    def __init__(self):
        {init}

    def forward({arguments}):
        {body}


{helpers}def load(weights=Path(__file__).with_suffix(".safetensors")):
    """The model with its weights, on the CPU and in eval mode."""
    model = Model()
    load_model(model, weights)
    return model.eval()


'''


class Module(NamedTuple):
    source: str
    tensors: dict[str, Weight]

    def save(self, path: Path) -> None:
        """The weights go beside it. Neither file is replaced until both are whole."""
        arrays = {key: np.asarray(weight.values, order="C") for key, weight in self.tensors.items()}
        write_with_weights(
            path,
            self.source,
            weights_beside(path),
            lambda name: write_bytes(name, [safetensors.numpy.save(arrays)]),
        )


def weights_beside(path: Path) -> Path:
    """Where the module in this file has its weights."""
    return path.with_suffix(".safetensors")


def write_module(part: Part) -> Module:
    """Raises if a layer has no PyTorch form."""
    attributes = Attributes()
    statements, results = _convert(part, attributes)
    variables = Names(["self", "torch", "nn", "F", "x", *_helpers(), *dir(builtins)])
    names = {value: variables.new(name, "blob") for name, value in part.inputs.items()}
    arguments = ", ".join(["self", *names.values()])
    for name, value in zip(part.outputs, results):
        names[value] = names.get(value) or variables.new(name, "blob")
    init = "\n        ".join(["super().__init__()", *attributes.lines])
    body = "\n        ".join(forward.body(statements, names, results))
    shapes = {
        name: part.graph.blobs[value.blob].storage.shape for name, value in part.inputs.items()
    }
    source = _SOURCE.format(
        inputs=ascii(shapes),
        outputs=ascii(list(part.outputs)),
        init=init,
        arguments=arguments,
        body=body,
        helpers=_helpers_of(f"{init} {body}"),
    )
    return Module(source, attributes.tensors)


def _convert(part: Part, attributes: Attributes) -> tuple[list[Statement], list[Value]]:
    """The statements of `forward`, and the value of each output."""
    statements: list[Statement] = []
    #: For the top of a layer that changes nothing, such as a Split, the value that it passes on.
    same: dict[Value, Value] = {}
    absorbed: set[Node | None] = set()
    reasons: dict[Node, str] = {}
    for node in part.nodes:
        if node in absorbed:
            continue
        try:
            if type(node.layer) not in CONVERTERS:
                raise NotExportable("this type of layer has no PyTorch form")
            if not node.is_set_up:  # it follows a Python layer, which is the one to report
                continue
            site = Site(part, node, node.layer, attributes)
            result = CONVERTERS[type(node.layer)](site)
        except NotExportable as problem:
            reasons[node] = str(problem)
            continue
        absorbed.add(site.absorbed)
        tops, operands = (site.absorbed or node).outputs, [same.get(v, v) for v in node.inputs]
        groups = [tops] if isinstance(result, str) else [[top] for top in tops]
        for targets, expression in zip(groups, [result] if isinstance(result, str) else result):
            if expression == "{0}":
                same[targets[0]] = operands[0]
            else:
                wraps = node.layer.type in _WRAPPERS
                statements.append(Statement(targets, expression, operands, wraps))
    refuse_layers(part.graph, reasons)
    return statements, [same.get(value, value) for value in part.outputs.values()]


@functools.cache
def _helpers() -> dict[str, str]:
    """The source of each function and class in helpers.py.in, by name."""
    text = (resources.files(__package__) / "helpers.py.in").read_text()
    blocks = text.strip().split("\n\n\n")[1:]
    return {re.findall(r"\w+", block)[1]: block for block in blocks}


def _helpers_of(code: str) -> str:
    """A helper calls only those after it."""
    found = ""
    for name, source in _helpers().items():
        if re.search(rf"(?<![\w.]){name}\(", code + found):
            found += f"{source}\n\n\n"
    return found
