"""Bringing old nets and solvers up to today's syntax, as Caffe does when it reads a file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pycaffe_lite.core.errors import DefinitionError, Where, warn
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.upgrade_crop import set_crop_offsets
from pycaffe_lite.formats.upgrade_forks import respell
from pycaffe_lite.formats.upgrade_v0 import copy_field, upgrade_v0

_V1 = pb.V1LayerParameter
# The V1 types whose new name is not just the old one in CamelCase.
_IRREGULAR_TYPES = {
    "NONE": "",
    "ABSVAL": "AbsVal",
    "ARGMAX": "ArgMax",
    "BN": "BN",
    "BNLL": "BNLL",
    "CONVOLUTION3D": "Convolution3D",
    "HDF5_DATA": "HDF5Data",
    "HDF5_OUTPUT": "HDF5Output",
    "IM2COL": "Im2col",
    "LRN": "LRN",
    "MVN": "MVN",
    "POOLING3D": "Pooling3D",
    "RELU": "ReLU",
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
    "TANH": "TanH",
}
_PARAM_LISTS = {
    "param": "name",
    "blob_share_mode": "share_mode",
    "blobs_lr": "lr_mult",
    "weight_decay": "decay_mult",
}
_SOURCE_SETTINGS = {
    _V1.DATA: "data_param",
    _V1.IMAGE_DATA: "image_data_param",
    _V1.WINDOW_DATA: "window_data_param",
}
_SOLVER_TYPES = ("SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam")  # in enum order


def upgrade_net(net: pb.NetParameter, where: Where, places: Sequence[Where]) -> list[Where]:
    """Upgrades `net` in place. `places` go with its layers before; the result, with them after."""
    if net.layers and net.layer:
        raise _mixed_syntax(where, len(net.layer) < len(net.layers))
    places = list(places)
    for layer, place in zip(net.layer, places):
        respell(layer, place)
    if net.layers:
        old_layers = upgrade_v0(list(zip(net.layers, places)))
        for old, place in old_layers:
            # A type that the old enum lacks is known only to its place.
            _upgrade_v1(old, net.layer.add(type=place.layer_type or None))
            respell(net.layer[-1], place)
        places = [place for _, place in old_layers]
        if any(old.type == _V1.CROP for old, _ in old_layers):
            set_crop_offsets(net.layer, places, [layer.type == "Crop" for layer in net.layer])
        net.ClearField("layers")
    if net.input:
        places = _upgrade_input(net, where) + places
    for layer in net.layer:
        if layer.type == "BatchNorm" and len(layer.param) == 3:
            for statistic in layer.param:  # these once had to be frozen by hand
                statistic.lr_mult = statistic.decay_mult = 0
    return [
        replace(place, layer=layer.name, layer_type=layer.type)
        for layer, place in zip(net.layer, places, strict=True)
    ]


def upgrade_solver(solver: pb.SolverParameter, where: Where) -> None:
    if not solver.HasField("solver_type"):
        return
    if solver.HasField("type"):
        raise DefinitionError(
            where.at("solver_type"), "solver_type is the old spelling of type; give only type"
        )
    solver.type = _SOLVER_TYPES[solver.solver_type]
    solver.ClearField("solver_type")


def _mixed_syntax(where: Where, new_is_odd: bool) -> DefinitionError:
    odd, usual = ("layer", "layers") if new_is_odd else ("layers", "layer")
    return DefinitionError(
        where.at(odd),
        f'this "{odd}" block stands among "{usual}" blocks; a net uses either today\'s '
        '`layer { type: "ReLU" }` or the old `layers { type: RELU }` throughout',
    )


def _upgrade_v1(old: pb.V1LayerParameter, new: pb.LayerParameter) -> None:
    if old.type in _SOURCE_SETTINGS:
        settings = getattr(old, _SOURCE_SETTINGS[old.type])
        for name in ("scale", "mean_file", "crop_size", "mirror"):
            if settings.HasField(name):
                setattr(old.transform_param, name, getattr(settings, name))
                settings.ClearField(name)
    for field, value in old.ListFields():
        if field.name == "type":
            name = _V1.LayerType.Name(value)
            new.type = _IRREGULAR_TYPES.get(name, name.title().replace("_", ""))
        elif field.name in _PARAM_LISTS:
            for position, entry in enumerate(value):
                param = new.param[position] if position < len(new.param) else new.param.add()
                setattr(param, _PARAM_LISTS[field.name], entry)
        else:
            copy_field(new, field.name, value)


def _upgrade_input(net: pb.NetParameter, where: Where) -> list[Where]:
    """Turns `input` into a first layer, and returns its place. Without shapes there is none."""
    names, dims = list(net.input), list(net.input_dim)
    if net.input_shape:
        field, given, needed = "input_shape", len(net.input_shape), len(names)
        shapes = [list(shape.dim) for shape in net.input_shape]
    else:
        has_volumes = any(layer.type == "Convolution3D" for layer in net.layer)
        axes = 5 if has_volumes and len(dims) == 5 * len(names) else 4  # C3D 1.0 gives five
        field, given, needed = "input_dim", len(dims), axes * len(names)
        shapes = [dims[start : start + axes] for start in range(0, needed, axes)]
    for name in ("input", "input_shape", "input_dim"):
        net.ClearField(name)
    if not given:  # old weights files name their inputs without shapes
        return []
    counts = f"{len(names)} input(s) need {needed} {field}, but there are {given}"
    advice = "give each input one `input_shape { dim: ... }`"
    if given < needed:
        raise DefinitionError(where.at(field), f"{counts}; {advice}")
    if given > needed:
        warn(where.at(field), f"{counts}; the rest are ignored, as in Caffe. Better, {advice}")
    layer = pb.LayerParameter(name="input", type="Input", top=names)
    for shape in shapes[: len(names)]:
        layer.input_param.shape.add(dim=shape)
    net.layer.insert(0, layer)
    lines = dict.fromkeys(("shape", "dim"), where.at(field).line or 0) if where.field_lines else {}
    return [replace(where.at("input"), field_lines=lines)]
