"""The batches of an ImageData layer."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pycaffe_lite.arrays import Shape
from pycaffe_lite.data.batch import Batch
from pycaffe_lite.data.cache import ImageCache
from pycaffe_lite.data.images import Colors, Pixels, Room, read_image
from pycaffe_lite.data.lists import ImageList
from pycaffe_lite.data.prefetch import Workspace
from pycaffe_lite.data.problems import within
from pycaffe_lite.data.resize import resize
from pycaffe_lite.data.sampling import Epochs
from pycaffe_lite.data.transform import Transform
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.ranks import Shard


class ImageReader:
    def __init__(
        self,
        images: ImageList,
        param: pb.ImageDataParameter,
        transform: Transform,
        shard: Shard,
        cache: ImageCache | None,
    ) -> None:
        self._cache = cache
        self._cached = cache.images if cache else {}
        self._shard = shard
        self._images = images
        self._param = param
        self._transform = transform
        self.reseed(transform.seed)

    def reseed(self, seed: int) -> None:
        self._transform.seed = seed
        self._epochs = Epochs(len(self._images), seed if self._param.shuffle else None)
        self._skip = seed % self._param.rand_skip if self._param.rand_skip else 0

    def shapes(self) -> list[Shape]:
        (entry,) = self._epochs.indices(range(self._skip, self._skip + 1))
        try:
            shape = self._transform.output_shape(self._image(entry))
        except CaffeError as error:
            raise within(self._images.place(entry), error) from error.__cause__
        return [(self._param.batch_size, *shape), (self._param.batch_size,)]

    def load(self, index: int, workspace: Workspace) -> Callable[[], Batch]:
        rows = self._shard.positions(index, self._param.batch_size)
        positions = range(self._skip + rows.start, self._skip + rows.stop, rows.step)
        entries = self._epochs.indices(positions)
        labels = np.array([self._images.labels[entry] for entry in entries], np.float32)

        def rest() -> Batch:
            images = self._transform.gather(
                lambda item, room: self._image(entries[item], room),
                lambda item: self._images.place(entries[item]),
                positions,
                workspace,
                1 if all(entry in self._cached for entry in entries) else None,
            )
            return [images, labels]

        return rest

    def close(self) -> None:
        """No file stays open between batches."""

    def _image(self, entry: int, room: Room | None = None) -> Pixels:
        if entry in self._cached:
            return self._cached[entry][0]
        colors: Colors = "color" if self._param.is_color else "gray"
        pixels = read_image(self._images.path(entry), colors, None if self._cache else room)
        if self._cache:
            framing = self._transform.framing
            if framing.new_size and not framing.reshapes:  # all later epochs need only this size
                pixels = resize(pixels, *framing.new_size)
            self._cache.offer(entry, pixels.transpose(2, 0, 1), self._images.labels[entry])
        return pixels.transpose(2, 0, 1)
