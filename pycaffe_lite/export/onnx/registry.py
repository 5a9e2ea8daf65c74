"""Which function converts each kind of layer, and what that function is given."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pycaffe_lite.core.arrays import HostArray, Shape
from pycaffe_lite.export.onnx.builder import Builder, Dims
from pycaffe_lite.layers.base import Layer
from pycaffe_lite.layers.python import PythonLayer, StandIn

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


@dataclass(frozen=True)
class Converter:
    #: Emits the layer's operators, and returns the tensor of its top, or of each.
    convert: Callable[[Builder, Site[Any]], str | list[str]]
    #: Whether a rounding error in its bottoms can change a top outright, as it can an argmax.
    decides: Callable[[Any], bool]
    #: The axis of its top whose size depends on the values, as the number of detections does.
    counted_axis: int | None


_CONVERTERS: dict[type, Converter] = {}


def converts(
    *classes: type[Layer | StandIn],
    decides: Callable[[Any], bool] = lambda layer: False,
    counted_axis: int | None = None,
) -> Callable[[Convert], Convert]:
    """Registers a converter for exactly these classes, since a subclass may compute otherwise."""

    def add(convert: Convert) -> Convert:
        _CONVERTERS.update(dict.fromkeys(classes, Converter(convert, decides, counted_axis)))
        return convert

    return add


def always(layer: Layer) -> bool:
    return True


def converter_of(layer: Layer) -> Converter | None:
    _import_all()
    if isinstance(layer, PythonLayer) and layer.is_stand_in:
        return _CONVERTERS.get(type(layer.public))
    return _CONVERTERS.get(type(layer))


@functools.cache
def _import_all() -> None:
    package = importlib.import_module(f"{__package__}.layers")
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
