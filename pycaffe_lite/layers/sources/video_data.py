"""VideoData: clips from video files or from folders of frames, as C3D and TSN read them."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

import numpy as np

from pycaffe_lite.core.arrays import HostArray, Shape
from pycaffe_lite.core.blob import check_shape
from pycaffe_lite.core.errors import DataError, DefinitionError, printable
from pycaffe_lite.data.clip_list import ClipList
from pycaffe_lite.data.clip_reader import ClipFormat, ClipReader, Clips, Sampling, Segments
from pycaffe_lite.data.images import Colors
from pycaffe_lite.data.problems import missing
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.blobs import read_blob
from pycaffe_lite.layers.base import register
from pycaffe_lite.layers.forks.checks import require_positive
from pycaffe_lite.layers.sources.prefetched import ImageSource

#: What printf would put a frame's number in place of.
_NUMBER = r"%(?:0?\d{1,2})?d"
_MOST_FRAMES = 10_000


class _ClipSource(ImageSource):
    """All the frames of a clip get one crop, and are mirrored together."""

    block = "video_data_param"
    top_count = (1, 2)

    def describe_clips(self) -> tuple[Sampling, ClipFormat]:
        raise NotImplementedError

    def label_shape(self) -> Shape:
        raise NotImplementedError

    def check_settings(self) -> None:
        param = self.settings
        for field in ("new_length", "num_segments"):
            require_positive(self.where, field, getattr(param, field))
        self._frames = param.new_length * param.num_segments
        if self._frames > _MOST_FRAMES:
            problem = f"a clip has {self._frames:,} frames; the limit is {_MOST_FRAMES:,}"
            raise DefinitionError(self.where.at("new_length"), problem)
        self._sampling, self._form = self.describe_clips()
        self._channels = len(self._form.patterns) * (3 if self._form.colors == "color" else 1)
        check_shape(self.label_shape(), self.where, "the label")
        super().check_settings()
        if values := self.transform.mean_values:
            self.transform.mean_values = self._mean_of_each_plane(values)

    def _mean_of_each_plane(self, values: Sequence[float]) -> tuple[float, ...]:
        """Values for a frame's channels serve every frame. TSN repeats any shorter list."""
        planes = self._channels * self._frames
        if len(values) == self._channels:
            return tuple(self._stacked(np.array(values)).tolist())
        if planes % len(values) or (self._form.has_time_axis and len(values) > 1):
            raise DefinitionError(
                self.where.at("mean_value"),
                f"there are {len(values)} mean_value entries; give one, or one for each of a "
                f"frame's {self._channels} channel(s)",
            )
        return tuple(values) * (planes // len(values))

    def _stacked(self, frame: HostArray) -> HostArray:
        """The planes of a clip whose frames are all this one."""
        return np.concatenate([frame.repeat(self._form.run, 0)] * (self._frames // self._form.run))

    def read_mean_file(self, path: str) -> HostArray:
        """That of a whole clip, or that of one frame, which then serves them all."""
        if not os.path.exists(path):
            raise missing("mean file", path)
        blob = read_blob(path)
        if len(blob.shape) < 3 or not blob.data.size:
            problem = f"the mean file {printable(path)} has shape {blob.shape}, and is no image"
            raise DataError(None, problem)
        planes = np.ascontiguousarray(blob.data.reshape(-1, *blob.shape[-2:]), np.float32)
        return self._stacked(planes) if len(planes) == self._channels else planes

    def new_size(self) -> tuple[int, int] | None:
        return self.size_of("new_height", "new_width")

    def open_reader(self) -> ClipReader:
        param, sampling = self.settings, self._sampling
        gives_counts = not isinstance(sampling, Clips) or sampling.jitters
        clips = ClipList(param.source, param.root_folder, gives_counts, param.use_multiple_label)
        return ClipReader(
            clips, param, sampling, self._form, self.label_shape(), self.transform, self.shard
        )

    def declared_shapes(self) -> list[Shape] | None:
        size, planes = self.transform.framing.fixed_size(), (self._channels, self._frames)
        axes = planes if self._form.has_time_axis else (planes[0] * planes[1],)
        return size and [(self.settings.batch_size, *axes, *size), self.label_shape()]


@register("VideoData")
class VideoData(_ClipSource):
    """C3D's. For each line `path first_frame label` it gives (3, new_length, H, W).

    A file's frames count from 0, and a folder's are 000001.jpg and on. With `use_temporal_jitter`
    a clip starts at random, and the line has the number of frames instead, or only the label.
    """

    pattern, first_in_file = "%06d.jpg", 0

    def describe_clips(self) -> tuple[Sampling, ClipFormat]:
        param = self.settings
        for field in ("sampling_rate", "max_sampling_rate", "num_of_labels"):
            require_positive(self.where, field, getattr(param, field))
        steps = range(param.sampling_rate, param.sampling_rate + 1)
        if param.use_sampling_rate_jitter:
            steps = range(1, param.max_sampling_rate + 1)
        jitters = param.use_temporal_jitter
        clips = Clips(param.new_length, steps, jitters, self.training, self.first_in_file)
        colors: Colors = "color" if param.is_color else "gray"
        return clips, ClipFormat((self.pattern,), colors, param.new_length, has_time_axis=True)

    def label_shape(self) -> Shape:
        param = self.settings
        return (param.batch_size, *[param.num_of_labels] * param.use_multiple_label)


@register("VideoData", forks=["video-caffe"])
class VideoCaffeData(VideoData):
    """As C3D's, but a file's frames count from 1 too, and a folder's are image_0001.jpg and on."""

    pattern, first_in_file = "image_%04d.jpg", 1

    @classmethod
    def is_likely(cls, spec: pb.LayerParameter, layers: Sequence[pb.LayerParameter]) -> bool:
        return any(layer.type == "NdConvolution" for layer in layers)


@register("VideoData", forks=["yjxiong"])
class SegmentData(_ClipSource):
    """TSN's. For each line `path frames label` it takes `new_length` frames from each of
    `num_segments` equal parts, and gives all their channels in one image.

    A frame of FLOW is two grey images, of the moves along x and along y.
    """

    def describe_clips(self) -> tuple[Sampling, ClipFormat]:
        param = self.settings
        is_flow = param.modality == pb.VideoDataParameter.FLOW
        pattern = param.name_pattern or ("flow_%c_%04d.jpg" if is_flow else "image_%04d.jpg")
        if not re.fullmatch(f"[^%]*{'%c[^%]*' * is_flow}{_NUMBER}[^%]*", pattern):
            wanted = "%c for x or y, then " * is_flow + "%d or the like of %05d for the frame"
            raise DefinitionError(self.where.at("name_pattern"), f"name_pattern needs {wanted}")
        patterns = tuple(pattern.replace("%c", axis) for axis in "xy"[: 1 + is_flow])
        colors: Colors = "gray" if is_flow or param.grayscale else "color"
        run = param.new_length if param.length_first else 1
        segments = Segments(param.new_length, param.num_segments, self.training)
        return segments, ClipFormat(patterns, colors, run, has_time_axis=False)

    def label_shape(self) -> Shape:
        return (self.settings.batch_size, 1, 1, 1)
