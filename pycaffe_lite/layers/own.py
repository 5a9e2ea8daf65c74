"""Layer types of a user's own, written as the built-in ones are, so that they run on any device."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

from google.protobuf.message import Message

from pycaffe_lite.core.errors import DefinitionError, Where, suggestion
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.schema import fields_of
from pycaffe_lite.formats.unknown_fields import USER_TYPES, stored_settings
from pycaffe_lite.layers.base import Layer, register

_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


class ArrayLayer(Layer):
    """The base of a layer for `register_layer`: a function of arrays, in `np.*` calls.

    Write `forward`, and as needed `infer_shapes`, `backward` and `setup`. Without `backward`,
    gradients stop at the layer.
    """

    #: The fields that the layer's own `*_param` block may have, and their defaults. A default
    #: also gives the type: a bool, int, float or str, a list for a repeated field, a dict for a
    #: nested block, or a FillerParameter.
    defaults: ClassVar[Mapping[str, Any]] = {}
    # A GPU runs the methods afresh in each pass, so they may use `@` and branch on values.
    capturable = False

    def __init__(self, spec: pb.LayerParameter, where: Where, inspect_only: bool = False) -> None:
        super().__init__(spec, where, inspect_only)
        #: `defaults`, with the prototxt's values in their place.
        self.settings = _read_block(self._given_settings(), self.defaults, where)
        if type(self).backward is Layer.backward:
            self.differentiable = False

    def _given_settings(self) -> dict[str, list[Any]]:
        """A layer that replaces one of ours has its block in the schema, and so in `spec`."""
        known = {
            name: values
            for field, block in self.spec.ListFields()
            if field.name.endswith("_param")
            for name, values in _as_lists(block).items()
            if name in self.defaults
        }
        return known | stored_settings(self.spec)


ArrayLayerClass = TypeVar("ArrayLayerClass", bound=type[ArrayLayer])


def register_layer(type_name: str) -> Callable[[ArrayLayerClass], ArrayLayerClass]:
    """A class decorator that makes an ArrayLayer the meaning of `type: "<type_name>"`."""
    if not isinstance(type_name, str):
        raise TypeError('register_layer takes the name of the type: @register_layer("MyType")')

    def add(layer_class: ArrayLayerClass) -> ArrayLayerClass:
        if not (isinstance(layer_class, type) and issubclass(layer_class, ArrayLayer)):
            raise TypeError(f"register_layer takes a subclass of ArrayLayer, not {layer_class!r}")
        USER_TYPES.add(type_name)
        return register(type_name)(layer_class)

    return add


def _as_lists(block: Message) -> dict[str, list[Any]]:
    """A block of the schema, in the form that the parser gives to one that the schema lacks."""
    fields, lists = fields_of(block.DESCRIPTOR.name), {}
    for field, value in block.ListFields():
        spec = fields[field.name]
        values = list(value) if spec.repeated else [value]
        if spec.type == "message":
            values = [_as_lists(inner) for inner in values]
        elif field.enum_type:
            values = [field.enum_type.values_by_number[number].name for number in values]
        lists[field.name] = values
    return lists


def _read_block(
    given: Mapping[str, list[Any]], defaults: Mapping[str, Any], where: Where
) -> dict[str, Any]:
    settings = dict(defaults)
    for name, values in given.items():
        if name not in defaults:
            hint = suggestion(name, defaults) or "; its class lists those it has in `defaults`"
            raise DefinitionError(where, f"the layer has no setting {name!r}{hint}")
        default = defaults[name]
        if isinstance(default, list | tuple):
            settings[name] = [
                _read_value(name, value, default[0], where) if default else value
                for value in values
            ]
        elif len(values) == 1:
            settings[name] = _read_value(name, values[0], default, where)
        else:
            raise DefinitionError(where, f"{name} takes one value, but has {len(values)}")
    return settings


def _read_value(name: str, value: Any, default: Any, where: Where) -> Any:
    if isinstance(value, dict) and isinstance(default, Mapping):
        return _read_block(value, default, where)
    if isinstance(value, dict) and isinstance(default, pb.FillerParameter):
        try:
            return pb.FillerParameter(**{key: only for key, (only,) in value.items()})
        except (TypeError, ValueError) as error:
            raise DefinitionError(where, f"{name} is not a filler: {error}") from None
    kind = type(default)
    if default is None or type(value) is kind:
        return value
    if type(value) is int and (kind is float or (kind is bool and value in (0, 1))):
        return kind(value)
    raise DefinitionError(where, f"{name} needs {_KINDS.get(kind, 'a block')}, but is {value!r}")
