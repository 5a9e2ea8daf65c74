"""Makes a net's learnable blobs, and joins those that share a name."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pycaffe_lite import fillers, randomness
from pycaffe_lite.arrays import Shape
from pycaffe_lite.blob import Blob, check_shape
from pycaffe_lite.errors import DefinitionError, ShapeError, printable
from pycaffe_lite.formats import blobs as stored_blobs
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.batch_norm_blobs import in_todays_order
from pycaffe_lite.graph.dag import Graph, Learnable, Node
from pycaffe_lite.layers.base import Param
from pycaffe_lite.memory import Memory

_MULTIPLIERS = ("lr_mult", "decay_mult")


@dataclass
class _Fill:
    """Fills on first use, so that weights that are loaded from a file are never drawn."""

    filler: pb.FillerParameter
    shape: Shape
    generator: np.random.Generator

    def fulfil(self, memory: Memory) -> None:
        memory.store(fillers.fill(self.filler, self.shape, self.generator))


def create_params(node: Node, params: Sequence[Param]) -> None:
    """Adds the blobs that `setup` asked for. Blobs written in the prototxt replace the fillers."""
    layer = node.layer
    written = [stored_blobs.from_proto(b, layer.where.at("blobs")) for b in layer.spec.blobs]
    if layer.type == "BatchNorm":
        written = in_todays_order(written)
    if written and len(written) != len(params):
        raise DefinitionError(
            layer.where.at("blobs"), f"{len(written)} blobs are given, but it has {len(params)}"
        )
    for position, param in enumerate(params):
        check_shape(param.shape, layer.where, f"param {position}")
        blob = Blob(param.shape)
        if written:
            stored = written[position]
            if not stored.fits(blob._shape):
                raise ShapeError(
                    layer.where.at("blobs"),
                    f"blob {position} is given with shape {stored.shape}, but needs {blob._shape}",
                )
            blob._store(stored.data)
        else:
            filler = param.filler
            if not isinstance(filler, pb.FillerParameter):
                filler = pb.FillerParameter(value=filler)
            fillers.check_filler(filler, blob._shape, layer.where)
            blob._data.defer(_Fill(filler, blob._shape, randomness.new_generator()))
        layer.blobs.append(blob)
    layer.spec.ClearField("blobs")
    node.statistics = [param.statistic for param in params]


class ParamTable:
    """Collects `graph.learnables` as the layers are set up."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        #: By name: the learnable, and the multipliers that some user of it has stated.
        self._named: dict[str, tuple[Learnable, set[str]]] = {}

    def add(self, node: Node) -> None:
        layer = node.layer
        if len(layer.spec.param) > len(layer.blobs):
            raise DefinitionError(
                layer.where.at("param"),
                f"{len(layer.spec.param)} param entries for {len(layer.blobs)} learnable blobs; "
                "remove the extra ones",
            )
        node.statistics = node.statistics or [False] * len(layer.blobs)
        node.param_shapes = [blob._shape for blob in layer.blobs]
        for position, (blob, statistic) in enumerate(zip(layer.blobs, node.statistics)):
            spec = pb.ParamSpec()
            if position < len(layer.spec.param):
                spec.CopyFrom(layer.spec.param[position])
            if statistic:
                spec.lr_mult = spec.decay_mult = 0
            blob._revision = self._graph.revision
            node.param_gradients.append(spec.lr_mult != 0)
            if spec.name in self._named:
                self._share(node, blob, spec)
                continue
            learnable = Learnable(blob, spec.lr_mult, spec.decay_mult, node.name)
            self._graph.learnables.append(learnable)
            if spec.name:
                self._named[spec.name] = learnable, set(filter(spec.HasField, _MULTIPLIERS))

    def _share(self, node: Node, blob: Blob, spec: pb.ParamSpec) -> None:
        learnable, stated = self._named[spec.name]
        owner, where = learnable.blob, node.layer.where.at("param")
        shared = (
            f'param "{printable(spec.name)}" is shared with layer '
            f'"{printable(learnable.layer_name)}"'
        )
        permissive = spec.share_mode == pb.ParamSpec.PERMISSIVE
        if blob.count != owner.count or (blob._shape != owner._shape and not permissive):
            advice = "; set share_mode: PERMISSIVE to allow it" if blob.count == owner.count else ""
            raise ShapeError(
                where, f"{shared}, but has shape {blob._shape} against {owner._shape}{advice}"
            )
        for name in filter(spec.HasField, _MULTIPLIERS):
            ours, theirs = getattr(spec, name), getattr(learnable, name)
            if name in stated and ours != theirs:
                raise DefinitionError(
                    where, f"{shared}, but has {name} {ours:g} against {theirs:g}; give it once"
                )
            stated.add(name)
            setattr(learnable, name, ours)
        blob._data, blob._diff = owner._data, owner._diff
