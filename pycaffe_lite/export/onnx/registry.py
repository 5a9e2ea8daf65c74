"""Which function converts each kind of layer, and what that function is given."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from pycaffe_lite.core.arrays import HostArray, Shape
from pycaffe_lite.export.choices import kind_of
from pycaffe_lite.export.onnx.builder import Builder
from pycaffe_lite.export.sizes import Dims
from pycaffe_lite.layers.base import Layer
from pycaffe_lite.layers.python import StandIn

LayerType = TypeVar("LayerType", bound=Layer, covariant=True)


@dataclass(frozen=True)
class Site(Generic[LayerType]):
    """One layer, in its place in the net."""

    layer: LayerType
    #: The tensors that it reads.
    bottoms: list[str]
    params: list[HostArray]
    #: At the net's present batch size.
    bottom_shapes: list[Shape]
    top_shapes: list[Shape]
    #: The same, with None for each size that is free: the batch, or a height or width.
    bottom_dims: list[Dims]
    top_dims: list[Dims]

    @property
    def x(self) -> str:
        return self.bottoms[0]

    @property
    def shape(self) -> Shape:
        return self.bottom_shapes[0]

    @property
    def dims(self) -> Dims:
        return self.bottom_dims[0]

    @property
    def has_free_size(self) -> bool:
        return any(None in dims[2:] for dims in self.bottom_dims)

    @property
    def rank(self) -> int:
        return len(self.shape)


Convert = TypeVar("Convert", bound=Callable[[Builder, Any], str | list[str]])


#: Emits the layer's operators, and returns the tensor of its top, or of each.
Converter: TypeAlias = Callable[[Builder, Site[Any]], str | list[str]]
_CONVERTERS: dict[type, Converter] = {}


def converts(*classes: type[Layer | StandIn]) -> Callable[[Convert], Convert]:
    """Registers a converter for exactly these classes, since a subclass may compute otherwise."""

    def add(convert: Convert) -> Convert:
        _CONVERTERS.update(dict.fromkeys(classes, convert))
        return convert

    return add


def converter_of(layer: Layer) -> Converter | None:
    _import_all()
    return _CONVERTERS.get(kind_of(layer))


@functools.cache
def _import_all() -> None:
    package = importlib.import_module(f"{__package__}.layers")
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
