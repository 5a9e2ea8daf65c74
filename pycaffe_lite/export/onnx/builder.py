"""Collects ONNX operators and constants. A tensor is known by its name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

from pycaffe_lite.export.part import NotExportable
from pycaffe_lite.export.sizes import Dims

#: Old enough for most readers, and the first whose Softmax works along a single axis.
OPSET = 13
FLOAT, INT64, BOOL = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.BOOL
DOUBLE = onnx.TensorProto.DOUBLE
#: A slice that stops here runs to the end of its axis.
END = 2**63 - 1

#: A tensor's name, or values that become a float32 constant.
Operand: TypeAlias = str | ArrayLike


class Builder:
    def __init__(self, taken: Iterable[str] = (), for_speed: bool = False) -> None:
        #: Whether to prefer what ONNX Runtime runs fastest to what a reader would expect.
        self.for_speed = for_speed
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, NDArray[Any]] = {}
        #: New names start with it.
        self.scope = ""
        #: For a tensor that a normalisation made, what a Scale needs to merge with it.
        self.normalisations: dict[str, Any] = {}
        self._uses = dict.fromkeys(taken, 1)

    def unique(self, wish: str) -> str:
        name = wish
        while not name or name in self._uses:
            self._uses[wish] = self._uses.get(wish, 0) + 1
            name = f"{wish}_{self._uses[wish]}"
        self._uses[name] = 1
        return name

    def constant(self, values: ArrayLike, dtype: type = np.float32) -> str:
        name = self.unique(f"{self.scope}/constant")
        self.constants[name] = np.asarray(values, dtype)
        return name

    def ints(self, values: ArrayLike) -> str:
        return self.constant(values, np.int64)

    def op(self, kind: str, *inputs: Operand, **attributes: Any) -> str:
        return self.ops(1, kind, *inputs, **attributes)[0]

    def ops(self, count: int, kind: str, *inputs: Operand, **attributes: Any) -> list[str]:
        """An operator with `count` results. An optional input is left out by giving ""."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        results = [self.unique(f"{self.scope}/{kind}") for _ in range(count)]
        self.nodes.append(helper.make_node(kind, names, results, results[0], **attributes))
        return results

    def cast(self, x: str, to: int = FLOAT) -> str:
        return self.op("Cast", x, to=to)

    def reshape(self, x: str, dims: Sequence[int | str | None]) -> str:
        """Each size is as in `shape`, and one may be None, for whatever is left."""
        if dims.count(None) > 1:
            raise NotExportable("several of its axes would be free")
        return self.op("Reshape", x, self.shape([-1 if size is None else size for size in dims]))

    def shape(self, sizes: Sequence[int | str]) -> str:
        """Each size is a number, or what `size` returned."""
        if not any(isinstance(size, str) for size in sizes):
            return self.ints(sizes)
        parts = [size if isinstance(size, str) else self.ints([size]) for size in sizes]
        return self.op("Concat", *parts, axis=0)

    def sizes(self, x: str, dims: Dims) -> list[int | str]:
        """The sizes of x, whose `dims` these are: as numbers where they are fixed."""
        return [self.size(x, axis) if size is None else size for axis, size in enumerate(dims)]

    def unsqueeze(self, x: str, *axes: int) -> str:
        return self.op("Unsqueeze", x, self.ints(axes)) if axes else x

    def slice(self, x: str, axis: int, start: int, stop: int = END) -> str:
        return self.op("Slice", x, self.ints([start]), self.ints([stop]), self.ints([axis]))

    def size(self, x: str, axis: int) -> str:
        """The size of an axis, as a tensor of shape (1,)."""
        return self.op("Gather", self.op("Shape", x), self.ints([axis]))

    def count_to(self, size: str) -> str:
        """0, 1, ... as floats, up to what `size` returned."""
        return self.cast(self.op("Range", self.ints(0), self.op("Squeeze", size), self.ints(1)))

    def cells(self, height: str, width: str) -> str:
        """(H, W, 1, 2): each cell's column and row."""
        columns = self.op("Mul", self.unsqueeze(self.count_to(width), 1, 2), [1, 0])
        rows = self.op("Mul", self.unsqueeze(self.count_to(height), 1, 2, 3), [0, 1])
        return self.op("Add", columns, rows)

    def full(self, sizes: Sequence[int | str], value: float) -> str:
        """A tensor of one value."""
        fill = numpy_helper.from_array(np.array([value], np.float32))
        return self.op("ConstantOfShape", self.shape(sizes), value=fill)

    def affine(self, x: str, scale: float, shift: float = 0) -> str:
        """scale * x + shift, without the operators that would change nothing."""
        x = x if scale == 1 else self.op("Mul", x, scale)
        return x if shift == 0 else self.op("Add", x, shift)

    def take_nodes(self, first: int) -> list[onnx.NodeProto]:
        """Removes the operators from position `first` on, to be the body of a loop."""
        self.nodes, body = self.nodes[:first], self.nodes[first:]
        return body

    def finish(
        self,
        name: str,
        inputs: Sequence[onnx.ValueInfoProto],
        outputs: Sequence[onnx.ValueInfoProto],
        renames: Mapping[str, str],
    ) -> onnx.ModelProto:
        """The model, without what no output depends on, and with these tensors renamed."""
        for node in self.nodes:
            for names in (node.input, node.output):
                names[:] = [renames.get(tensor, tensor) for tensor in names]
        live, kept = {output.name for output in outputs}, []
        for node in reversed(self.nodes):
            if live.intersection(node.output):
                kept.append(node)
                live.update(_tensors_read(node))
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(
            helper.make_graph(kept[::-1], name or "net", inputs, outputs),
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets),
            producer_name="pycaffe-lite",
        )
        for tensor, values in self.constants.items():
            if tensor in live:
                model.graph.initializer.append(numpy_helper.from_array(values, tensor))
        return model


def float_tensor(name: str, dims: Sequence[int | str | None] | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, FLOAT, dims)


def _tensors_read(node: onnx.NodeProto) -> list[str]:
    bodies = (inner for attribute in node.attribute for inner in attribute.g.node)
    return [*node.input, *(tensor for inner in bodies for tensor in _tensors_read(inner))]
