"""Data: images and labels from an LMDB or a LevelDB."""

from __future__ import annotations

from pycaffe_lite.core.errors import DefinitionError
from pycaffe_lite.data.databases import open_database
from pycaffe_lite.data.datum_reader import DatumReader
from pycaffe_lite.data.images import Colors
from pycaffe_lite.layers.base import register
from pycaffe_lite.layers.sources.prefetched import ImageSource

#: More batches in waiting than this only cost memory.
_MAX_DEPTH = 64


@register("Data")
class Data(ImageSource):
    """Reads Datums in key order, and wraps round in mid-batch. The label top is optional.

    `backend` is not consulted, since the folder's content tells. Caffe ignores `rand_skip` and
    `force_encoded_color`, and so do we.
    """

    block = "data_param"
    top_count: tuple[int, int | None] = (1, 2)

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
            param.shuffle,
            self.shard,
            self.new_cache(),
        )

    def declared_channels(self) -> int | None:
        return {"color": 3, "gray": 1}.get(self.colors)
