"""What a layer's converter is given, and what it returns.

It returns an expression in which {0}, {1}... stand for the bottoms. Several tops take either one
expression that gives a tuple, or a list of expressions. It may call what helpers.py.in defines.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from pycaffe_lite.core.blob import Blob
from pycaffe_lite.export.part import Part
from pycaffe_lite.export.torch.names import MODULE_ATTRIBUTES, Names
from pycaffe_lite.graph.dag import Node
from pycaffe_lite.layers.base import Layer

LayerType = TypeVar("LayerType", bound=Layer, covariant=True)


class Weight(NamedTuple):
    values: NDArray[Any]
    #: Where the values come from. Layers that share that blob share the tensor.
    blob: Blob | None = None


class Attributes:
    """The lines of `__init__`, and the state dict that fills what they make."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.tensors: dict[str, Weight] = {}
        self.names = Names(MODULE_ATTRIBUTES)
        self._owners: dict[object, list[str]] = {}

    def fill(self, key: str, weight: Weight) -> None:
        owners = (
            self._owners.setdefault(weight.blob.storage.data, []) if weight.blob is not None else []
        )
        for owner in owners:
            if np.array_equal(self.tensors[owner].values, weight.values):
                self.lines.append(f"self.{key} = self.{owner}")
                return
        owners.append(key)
        self.tensors[key] = weight


class Site(Generic[LayerType]):
    """One layer, in its place in the net."""

    def __init__(self, part: Part, node: Node, layer: LayerType, attributes: Attributes) -> None:
        self.part, self.node, self.layer, self._attributes = part, node, layer, attributes
        self.shape = node.bottom_shapes[0] if node.inputs else ()
        self.rank = len(self.shape)
        self.bottoms = [f"{{{i}}}" for i in range(len(node.inputs))]
        self.params = [Weight(blob.storage.peek(), blob) for blob in layer.blobs]
        #: The next layer, if the converter has done its work too.
        self.absorbed: Node | None = None

    def module(self, constructor: str, suffix: str = "", **weights: Weight) -> str:
        """Adds an attribute that is named after the layer. Returns `self.NAME`."""
        name = self._name(suffix)
        self._attributes.lines.append(f"self.{name} = {constructor}")
        for key, weight in weights.items():
            self._attributes.fill(f"{name}.{key}", weight)
        return f"self.{name}"

    def parameter(self, weight: Weight, suffix: str = "") -> str:
        name = self._name(suffix)
        self._attributes.lines.append(
            f"self.{name} = nn.Parameter(torch.zeros({weight.values.shape}))"
        )
        self._attributes.fill(name, weight)
        return f"self.{name}"

    def constant(self, expression: str) -> str:
        """A tensor that moves with the module, and is not learned or stored."""
        name = self._name("")
        self._attributes.lines.append(
            f'self.register_buffer("{name}", {expression}, persistent=False)'
        )
        return f"self.{name}"

    def _name(self, suffix: str) -> str:
        return self._attributes.names.new(f"{self.node.name} {suffix}", "layer")


Convert = TypeVar("Convert", bound=Callable[[Any], str | list[str]])
CONVERTERS: dict[type[Layer], Callable[[Site[Any]], str | list[str]]] = {}


def converts(*classes: type[Layer]) -> Callable[[Convert], Convert]:
    """Registers a converter for exactly these classes, since a subclass may compute otherwise."""

    def add(convert: Convert) -> Convert:
        CONVERTERS.update(dict.fromkeys(classes, convert))
        return convert

    return add


def reshaped(weight: Weight, *shape: int) -> Weight:
    return weight._replace(values=weight.values.reshape(shape))


def number(value: float) -> str:
    """The shortest text of a float32."""
    text = str(np.float32(value))
    return text if math.isfinite(float(text)) else f'float("{text}")'


def sizes(values: tuple[int, ...]) -> int | tuple[int, ...]:
    """One number if all axes have the same."""
    return values[0] if len(set(values)) == 1 else values


def call(function: str, *arguments: object, **options: tuple[object, object]) -> str:
    """Each option is its value and PyTorch's default, and is left out if they are equal."""
    given = [(f"{key}=", value) for key, (value, default) in options.items() if value != default]
    words = (
        key + (number(value) if isinstance(value, float) else str(value))
        for key, value in [*(("", value) for value in arguments), *given]
    )
    return f"{function}({', '.join(words)})"


def affine(x: str, scale: float, shift: float = 0) -> str:
    """scale * x + shift, without the terms that would change nothing."""
    x = x if scale == 1 else f"{number(scale)} * {x}"
    return x if shift == 0 else f"{x} + {number(shift)}".replace("+ -", "- ")
