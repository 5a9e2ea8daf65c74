"""Writes a part's layers down with a format's builder."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Mapping

from pycaffe_lite.export import forms
from pycaffe_lite.export.choices import counted_axis, kind_of
from pycaffe_lite.export.formulas import by_formula
from pycaffe_lite.export.part import NotExportable, Part, refuse_layers
from pycaffe_lite.export.site import FORMS, Form, Site
from pycaffe_lite.export.sizes import Sizes
from pycaffe_lite.export.tensors import Builder, Tensor
from pycaffe_lite.graph.dag import Graph, Node, Value
from pycaffe_lite.layers.base import HostLayer, Layer, SourceLayer


def convert(
    b: Builder, part: Part, sizes: Sizes, inputs: Mapping[Value, Tensor]
) -> dict[Value, Tensor]:
    """The tensor of each value. No layer may have an obstacle."""
    tensors, absorbed = dict(inputs), set[Node | None]()
    for node in part.nodes:
        if node not in absorbed:
            last, tops = _convert_layer(b, part, node, sizes, [tensors[v] for v in node.inputs])
            absorbed.add(last)
            tensors.update(zip(last.outputs, tops))
    return tensors


def obstacle(
    builder: type[Builder], graph: Graph, node: Node, sizes: Sizes | None = None
) -> str | None:
    """Why the format cannot hold the layer, if it cannot."""
    b = builder()
    bottoms = [Tensor(b, "x")] * len(node.inputs)
    try:
        _convert_layer(b, Part(graph, [node], {}, {}), node, sizes or Sizes(), bottoms)
    except NotExportable as problem:
        return str(problem)
    return None


def refuse_obstacles(builder: type[Builder], part: Part) -> None:
    """Raises one error that names all the layers that the format cannot hold."""
    reasons = {node: obstacle(builder, part.graph, node) for node in part.nodes}
    refuse_layers(part.graph, {node: reason for node, reason in reasons.items() if reason})


def form_of(builder: type[Builder], kind: type) -> Form | None:
    """That of a class of layers, if it has one of its own."""
    _import_forms()
    own = builder.TABLE.get(kind)
    return own if callable(own) else FORMS.get(kind)


def _convert_layer(
    b: Builder, part: Part, node: Node, sizes: Sizes, bottoms: list[Tensor]
) -> tuple[Node, list[Tensor]]:
    """The last layer whose work was done, and its tops."""
    layer, form = node.layer, form_of(type(b), kind_of(node.layer))
    if form is None and (layer.is_loss or isinstance(layer, HostLayer | SourceLayer)):
        raise NotExportable(f"this type of layer has no {b.FORMAT} form")
    if not node.is_set_up:  # it follows a Python layer, which is the one to report
        return node, []
    if layer.random:
        raise NotExportable("it draws random numbers")
    b.start_layer(node.name, layer.type, bottoms)
    site = Site[Layer](b, part, node, sizes, bottoms)
    top_dims = map(sizes.dims, node.outputs, site.top_shapes)
    if any(0 in dims for dims in (*site.bottom_dims, *top_dims)) and counted_axis(layer) is None:
        raise NotExportable("one of its blobs is empty")
    tops = (form or FORMS.get(type(node.describe()), by_formula))(b, site)
    return site.absorbed or node, list(map(b.tensor, tops if isinstance(tops, list) else [tops]))


@functools.cache
def _import_forms() -> None:
    for module in pkgutil.iter_modules(forms.__path__, f"{forms.__name__}."):
        importlib.import_module(module.name)
