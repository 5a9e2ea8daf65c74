"""Makes an ONNX model of some of a graph's layers, and a session that runs it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import onnx
import onnxruntime

from pycaffe_lite.core.errors import DefinitionError, Where, printable
from pycaffe_lite.export.choices import counted_axis
from pycaffe_lite.export.onnx.builder import Builder, float_tensor
from pycaffe_lite.export.onnx.registry import Site, converter_of
from pycaffe_lite.export.part import NotExportable, Part
from pycaffe_lite.export.sizes import Sizes, shape_of
from pycaffe_lite.graph.dag import Graph, Node, Value

#: Protocol Buffers cannot hold more. A little is left for the operators.
MOST_WEIGHT_BYTES = 2**31 - 2**24


def obstacle(graph: Graph, node: Node, sizes: Sizes | None = None) -> str | None:
    """Why the layer cannot be exported, if it cannot."""
    try:
        _convert(Builder(), graph, node, ["x"] * len(node.inputs), sizes or Sizes())
    except NotExportable as problem:
        return str(problem)
    return None


def weight_bytes(nodes: Iterable[Node]) -> int:
    return sum(4 * blob.count for node in nodes for blob in node.layer.blobs)


def build_model(part: Part, sizes: Sizes, for_speed: bool = False) -> onnx.ModelProto:
    """The model of a part in which no layer has an obstacle."""
    graph, nodes, inputs, outputs = part.graph, part.nodes, part.inputs, part.outputs
    b = Builder([*inputs, *outputs], for_speed)
    tensors = {value: name for name, value in inputs.items()}
    for node in nodes:
        b.scope = node.name
        tops = _convert(b, graph, node, [tensors[value] for value in node.inputs], sizes)
        tensors.update(zip(node.outputs, tops))

    computed = {tensor for node in b.nodes for tensor in node.output}
    renames: dict[str, str] = {}
    for name, value in outputs.items():
        tensor = tensors[value]
        if tensor == name:  # an input that nothing reads
            continue
        if tensor not in computed or tensor in renames:
            b.scope, tensor = name, b.op("Identity", tensor)
        renames[tensor] = name
    for value, tensor in tensors.items():  # so that a viewer shows the names of the blobs
        if tensor in computed and tensor not in renames and not value.overwritten:
            renames[tensor] = b.unique(value.name)

    def describe(name: str, value: Value) -> onnx.ValueInfoProto:
        return float_tensor(name, _named_dims(graph, sizes, name, value))

    return b.finish(
        graph.name,
        [describe(*end) for end in inputs.items()],
        [describe(*end) for end in outputs.items()],
        renames,
    )


def open_session(model: onnx.ModelProto, where: Where, threads: int = 0) -> Any:
    """With 0 threads, ONNX Runtime takes one for each core."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # its errors come as exceptions too
    # Idle threads would otherwise spin on after a pass, on the cores that the caller needs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    with runtime_errors(where):
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )


@contextlib.contextmanager
def runtime_errors(where: Where) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # its exceptions have no other base in common
        raise DefinitionError(
            where, f"ONNX Runtime fails on the net: {printable(str(error))}"
        ) from error


def _convert(b: Builder, graph: Graph, node: Node, bottoms: list[str], sizes: Sizes) -> list[str]:
    converter = converter_of(node.layer)
    if converter is None:
        raise NotExportable("this type of layer has no ONNX form")
    if not node.is_set_up:  # it follows a Python layer, which is the one to report
        return []
    if node.layer.random:
        raise NotExportable("it draws random numbers")
    values = node.inputs + node.outputs
    shapes = [shape_of(graph, value) for value in values]
    dims = [sizes.dims(value, shape) for value, shape in zip(values, shapes)]
    if any(0 in each for each in dims) and counted_axis(node.layer) is None:
        raise NotExportable("one of its blobs is empty")
    params, n = [blob.storage.peek() for blob in node.layer.blobs], len(bottoms)
    tops = converter(
        b, Site(node.layer, bottoms, params, shapes[:n], shapes[n:], dims[:n], dims[n:])
    )
    return [tops] if isinstance(tops, str) else tops


def _named_dims(graph: Graph, sizes: Sizes, name: str, value: Value) -> list[int | str]:
    """A free size is called `batch` if it is the batch size, and otherwise after its tensor."""
    shape = shape_of(graph, value)
    batch_sizes = {
        (shape_of(graph, source)[axis], sizes.other_shapes[source][axis])
        for source, axis in sizes.axes.items()
    }
    if counted_axis(graph.nodes[value.producer].layer) is not None:
        batch_sizes.clear()
    own = {2: "height", 3: "width"} if value in sizes.images else {}
    return [
        size
        if size == other
        else own.get(axis, "batch" if (size, other) in batch_sizes else f"{name}_{axis}")
        for axis, (size, other) in enumerate(zip(shape, sizes.other_shapes.get(value, shape)))
    ]
