"""The kinds of model that can be compared: Caffe's files, ONNX, and a folder of dumps."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Protocol

import numpy as np

from pycaffe_lite.convert.to_caffe import run_net
from pycaffe_lite.core.arrays import HostArray, Shape
from pycaffe_lite.core.errors import DataError, FormatError, Where
from pycaffe_lite.export.caffe.deploy import Deploy
from pycaffe_lite.export.check import draw_input
from pycaffe_lite.export.part import select_part
from pycaffe_lite.export.sizes import Sizes, find_sizes, shape_of
from pycaffe_lite.net import Net


class Side(Protocol):
    """A model, or a record of one."""

    #: "fp32", one of the GPU's other precisions, or "int8".
    precision: str
    inputs: list[str]
    outputs: list[str]
    #: All that it can give, in the order of computing.
    blobs: list[str]

    def run(self, inputs: Mapping[str, HostArray], names: Collection[str]) -> dict[str, HostArray]:
        """The values of these blobs."""


class CaffeSide:
    """A net, with a function that chooses its device."""

    def __init__(self, net: Net, deploy: Deploy, select: Callable[[], str]) -> None:
        self._net, self._select = net, select
        self._part = select_part(net._graph, deploy.outputs)
        self.precision = select()
        self.inputs, self.outputs = net.inputs, deploy.outputs
        nodes = [node for node in net._graph.nodes if not _is_automatic(node.name, node.layer.type)]
        # A blob that is changed in place counts where it gets its last values.
        self.blobs = list(dict.fromkeys(name for node in nodes[::-1] for name in node.tops[::-1]))[
            ::-1
        ]
        #: For each blob, the layer that wrote it last.
        self.layers = {
            name: f"{node.name} ({node.layer.type})" for node in nodes for name in node.tops
        }

    def input_shapes(self) -> dict[str, Shape]:
        """Its own, but with a small batch if it allows one."""
        smaller = find_sizes(self._part, warns=False).other_shapes
        shapes = {name: self._net.blobs[name].storage.shape for name in self.inputs}
        return shapes | {
            n: min(shape_of(self._part.graph, v), smaller[v]) for n, v in self._part.inputs.items()
        }

    def draw(self, name: str, shape: Shape, seed: int) -> HostArray | None:
        """Random values that suit the layers which read this input, if any do."""
        if (value := self._part.inputs.get(name)) is None:
            return None
        return draw_input(self._part, Sizes(other_shapes={value: shape}), value, seed)

    def run(self, inputs: Mapping[str, HostArray], names: Collection[str]) -> dict[str, HostArray]:
        self._select()
        run_net(self._net, inputs)
        return {name: self._net.blobs[name].storage.peek().copy() for name in names}


def _is_automatic(name: str, kind: str) -> bool:
    return kind == "Split" and name.endswith("_split")


class DumpSide:
    """A .npy file for each blob. A name's slashes may be folders, or any other sign."""

    precision = "fp32"

    def __init__(self, folder: Path, known: Collection[str]) -> None:
        """`known` are the blobs of the model that it is compared with."""
        self.inputs, self.outputs = list[str](), list[str]()
        files = {
            path.relative_to(folder).as_posix()[:-4]: path for path in sorted(folder.rglob("*.npy"))
        }
        loose: dict[str, list[str]] = {}
        for name in known:
            loose.setdefault(_letters(name), []).append(name)
        self._files = {name: path for name, path in files.items() if name in known}
        self.blobs = list(self._files)
        for stem, path in files.items():
            fitting = [name for name in loose.get(_letters(stem), ()) if name not in files]
            if stem in self._files:
                continue
            if len(fitting) > 1 or (fitting and fitting[0] in self._files):
                problem = "its name fits several blobs, or several files fit one; name it exactly"
                raise DataError(Where(str(path)), problem)
            self._files[(name := fitting[0] if fitting else stem)] = path
            self.blobs.append(name)

    def run(self, inputs: Mapping[str, HostArray], names: Collection[str]) -> dict[str, HostArray]:
        return {name: self.read(name) for name in names}

    def read(self, name: str) -> HostArray:
        """One blob's dump."""
        try:
            return np.array(np.load(self._files[name], mmap_mode="r"), np.float32)
        except (ValueError, TypeError, EOFError) as error:
            where = Where(str(self._files[name]))
            raise FormatError(where, "it is not a whole NumPy file of numbers") from error


def _letters(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).strip("_")
