"""HDF5Data: rows of datasets in HDF5 files."""

from __future__ import annotations

from pycaffe_lite.core.errors import DefinitionError
from pycaffe_lite.data.hdf5_reader import Hdf5Reader
from pycaffe_lite.formats.strings import local_path
from pycaffe_lite.layers.base import register
from pycaffe_lite.layers.sources.prefetched import PrefetchedSource


@register("HDF5Data")
class HDF5Data(PrefetchedSource):
    """Each top takes the dataset of its own name. `source` lists the files, or is the only one."""

    block = "hdf5_data_param"
    top_count = (1, None)

    def check_settings(self) -> None:
        if self.spec.HasField("transform_param"):
            raise DefinitionError(
                self.where.at("transform_param"),
                "HDF5Data takes no transform_param; store the data transformed, or follow the "
                "layer with Power or Scale",
            )

    def open_reader(self) -> Hdf5Reader:
        param = self.spec.hdf5_data_param
        seed = self.seed if param.shuffle else None
        source = local_path(param.source)
        reader = Hdf5Reader(source, self.spec.top, param.batch_size, seed, self.shard)
        if not self.inspect_only:
            reader.preload()
        return reader
