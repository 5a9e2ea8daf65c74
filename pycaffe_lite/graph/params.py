"""Makes a net's learnable blobs, and joins those that share a name."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pycaffe_lite.core import randomness
from pycaffe_lite.core.arrays import Array, Shape
from pycaffe_lite.core.blob import Blob, check_shape
from pycaffe_lite.core.errors import DefinitionError, ShapeError, printable
from pycaffe_lite.core.memory import Memory
from pycaffe_lite.formats import blobs as stored_blobs
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.batch_norm_blobs import in_todays_order
from pycaffe_lite.graph.dag import Graph, Learnable, Node
from pycaffe_lite.layers import fillers
from pycaffe_lite.layers.base import Param

_MULTIPLIERS = ("lr_mult", "decay_mult")


@dataclass
class _Fill:
    """Fills on first use, so that weights that are loaded from a file are never drawn."""

    filler: pb.FillerParameter
    shape: Shape
    generator: np.random.Generator

    def values(self, memory: Memory) -> tuple[Array, None]:
        return fillers.fill(self.filler, self.shape, copy.deepcopy(self.generator)).ravel(), None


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
            if not stored.fits(blob.storage.shape):
                raise ShapeError(
                    layer.where.at("blobs"),
                    f"blob {position} is given with shape {stored.shape}, but needs {blob.shape}",
                )
            blob.storage.store(stored.data)
        else:
            filler = param.filler
            if not isinstance(filler, pb.FillerParameter):
                filler = pb.FillerParameter(value=filler)
            fillers.check_filler(filler, blob.storage.shape, layer.where)
            blob.storage.data.defer(
                _Fill(filler, blob.storage.shape, randomness.new_generator()), blob.count
            )
        layer.blobs.append(blob)
    layer.spec.ClearField("blobs")
    node.statistics = [param.statistic for param in params]
    node.param_shapes = [blob.storage.shape for blob in layer.blobs]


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
        for position, (blob, statistic) in enumerate(zip(layer.blobs, node.statistics)):
            spec = pb.ParamSpec()
            if position < len(layer.spec.param):
                spec.CopyFrom(layer.spec.param[position])
            if statistic:
                spec.lr_mult = spec.decay_mult = 0
            blob.storage.join(self._graph.revision, self._graph.mutex)
            node.param_gradients.append(spec.lr_mult != 0)
            if spec.name in self._named:
                self._share(node, blob, spec)
                continue
            learnable = Learnable(
                blob, spec.lr_mult, spec.decay_mult, node.name, (node.index, position)
            )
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
        if blob.count != owner.count or (
            blob.storage.shape != owner.storage.shape and not permissive
        ):
            advice = "; set share_mode: PERMISSIVE to allow it" if blob.count == owner.count else ""
            raise ShapeError(
                where,
                f"{shared}, but has shape {blob.shape} against {owner.shape}{advice}",
            )
        for name in filter(spec.HasField, _MULTIPLIERS):
            ours, theirs = getattr(spec, name), getattr(learnable, name)
            if name in stated and ours != theirs:
                raise DefinitionError(
                    where, f"{shared}, but has {name} {ours:g} against {theirs:g}; give it once"
                )
            stated.add(name)
            setattr(learnable, name, ours)
        blob.storage.data, blob.storage.diff = owner.storage.data, owner.storage.diff
