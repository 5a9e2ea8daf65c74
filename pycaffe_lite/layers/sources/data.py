"""Data: images and labels from an LMDB or a LevelDB."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing

from pycaffe_lite.core.arrays import Shape
from pycaffe_lite.core.errors import DefinitionError, warn
from pycaffe_lite.data.databases import open_database
from pycaffe_lite.data.datum_reader import DatumReader
from pycaffe_lite.data.datums import all_labels, label_shape, marked_floats, spare_floats
from pycaffe_lite.data.images import Colors
from pycaffe_lite.data.problems import located
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.layers.base import register
from pycaffe_lite.layers.sources.prefetched import ImageSource

#: More batches in waiting than this only cost memory.
_MAX_DEPTH = 64
#: A position and a quaternion.
_POSE_SIZE = 7
_REGRESSIONS = ("EuclideanLoss", "L1Loss", "SigmoidCrossEntropyLoss", "SmoothL1Loss")


@register("Data")
class Data(ImageSource):
    """Reads Datums in key order, and wraps round in mid-batch. The label top is optional.

    `backend` is not consulted, since the folder's content tells. Caffe ignores `rand_skip` and
    `force_encoded_color`, and so do we.
    """

    block = "data_param"
    top_count: tuple[int, int | None] = (1, 2)
    read_vector = staticmethod(marked_floats)

    def check_settings(self) -> None:
        super().check_settings()
        param = self.spec.transform_param
        if param.force_color and param.force_gray:
            raise DefinitionError(
                self.where.at("force_gray"), "set force_color or force_gray, not both"
            )
        self.colors: Colors = "native"
        if param.force_color or param.force_gray:
            self.colors = "color" if param.force_color else "gray"
        self.depth = min(max(self.settings.prefetch, 1), _MAX_DEPTH)

    def open_reader(self) -> DatumReader:
        param = self.spec.data_param
        database = open_database(param.source)
        return DatumReader(
            database,
            param.batch_size,
            self.transform,
            self.colors,
            self.shuffles,
            self.shard,
            self.new_cache(),
            self.read_vector,
        )

    @property
    def shuffles(self) -> bool:
        """Cysu's pool mixes the records as they are read. A new order mixes them all."""
        return bool(self.settings.shuffle or self.settings.shuffle_pool_size > 1)

    def count_records(self) -> int:
        with located(self.where.at("source")), closing(open_database(self.settings.source)) as db:
            return db.count() or sum(1 for _ in db)

    def declared_channels(self) -> int | None:
        return {"color": 3, "gray": 1}.get(self.colors)


@register("Data", forks=["caffe-ocr"])
class SequenceData(Data):
    """Data whose records each have several labels, which give a top (N, L, 1, 1)."""

    read_vector = staticmethod(all_labels)


@register("Data", forks=["posenet"])
class PoseData(Data):
    """Data whose label is the floats beside a record's bytes, as (N, floats, 1, 1)."""

    read_vector = staticmethod(spare_floats)

    @classmethod
    def is_likely(cls, spec: pb.LayerParameter, layers: Sequence[pb.LayerParameter]) -> bool:
        """Whether the label goes where a single class for each item cannot."""
        if len(spec.top) != 2:
            return False
        label = spec.top[1]
        touching = [other for other in layers if label in other.bottom or label in other.top]
        if any(other.type != "Data" for other in touching if label in other.top):
            return False
        return any(_needs_vector(other, label, layers) for other in touching)

    def declared_shapes(self) -> list[Shape] | None:
        if (shapes := super().declared_shapes()) and len(self.spec.top) == 2:
            warn(self.where.at("source"), f"assuming labels of {_POSE_SIZE} numbers, as in PoseNet")
            shapes[1] = label_shape(self.settings.batch_size, _POSE_SIZE)
        return shapes


def _needs_vector(
    reader: pb.LayerParameter, label: str, layers: Sequence[pb.LayerParameter]
) -> bool:
    """Whether the layer slices the label's second axis, or compares it with several outputs."""
    if reader.type == "Slice":
        param = reader.slice_param
        return (param.slice_dim if param.HasField("slice_dim") else param.axis) >= 1
    return reader.type in _REGRESSIONS and any(
        other.inner_product_param.num_output > 1
        for other in layers
        if set(other.top) & set(reader.bottom) - {label}
    )
