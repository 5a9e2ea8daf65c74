"""Decodes video files, giving the frames that OpenCV gives. It needs the `video` extra, PyAV.

Frames count from 0 in the order of showing, and are upright images as `images.py` has them.
"""

from __future__ import annotations

import bisect
import contextlib
import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from pycaffe_lite.core.errors import CaffeError, DataError, printable
from pycaffe_lite.core.imports import preload
from pycaffe_lite.data.images import MAX_PIXELS, Colors, Pixels, to_gray
from pycaffe_lite.data.problems import missing

#: FFmpeg also knows playlists, which would have it open other files and hosts.
_CONTAINERS = "avi,mov,matroska,mpeg,mpegts,mpegvideo,flv,asf,ogg,gif,h264,hevc,m4v,ivf,mxf,dv"
#: What a video's name ends in. A GIF counts as an image.
VIDEO_ENDINGS = {
    ".3gp", ".asf", ".avi", ".dv", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v", ".mkv",
    ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv",
}  # fmt: skip
#: A file that ends this much before its header says is cut short: in seconds, and as a share.
_SLACK_SECONDS, _SLACK_SHARE = 0.25, 0.02
_INDEXED_VIDEOS = 256


@dataclass(frozen=True)
class Video:
    """What one pass over a file tells, without decoding."""

    path: str
    frame_count: int
    #: Frames a second, if the file says.
    rate: Fraction | None
    #: Each frame's time stamp. It is empty if those cannot be trusted to find a frame.
    stamps: Sequence[int]
    #: The frames at which decoding can start.
    key_frames: Sequence[int]

    def __iter__(self) -> Iterator[Pixels]:
        """Every frame, one at a time."""
        with _opened(self.path) as (container, stream):
            yield from map(_pixels, container.decode(stream))

    def read(self, numbers: Sequence[int], colors: Colors = "color") -> list[Pixels]:
        """These frames, which may repeat and stand in any order."""
        wanted = sorted(set(numbers))
        found = None
        if wanted[-1] < len(self.stamps):
            with contextlib.suppress(DataError):  # a frame after a key frame may need one before
                found = self._seek_to(wanted)
        if found is None:
            with _opened(self.path) as (container, stream):
                frames = zip(range(wanted[-1] + 1), container.decode(stream))
                found = {number: _pixels(frame) for number, frame in frames if number in wanted}
        if len(found) < len(wanted):
            problem = f"has {self.frame_count} frames, and frame {wanted[-1] + 1} is asked for"
            if wanted[-1] < self.frame_count:
                problem = f"is damaged (frame {wanted[-1] + 1} is lost); replace or remove it"
            raise DataError(None, printable(f"the video {self.path} {problem}"))
        return [to_gray(found[n]) if colors == "gray" else found[n] for n in numbers]

    def _seek_to(self, wanted: list[int]) -> dict[int, Pixels] | None:
        """Decodes from the key frame before each. None if any frame is not the one expected."""
        found, position = {}, 0
        with _opened(self.path) as (container, stream):
            frames = container.decode(stream)
            for number in wanted:
                earlier = bisect.bisect_right(self.key_frames, number)
                if earlier and (key := self.key_frames[earlier - 1]) > position:
                    container.seek(self.stamps[key], stream=stream)
                    frames, position = _from_stamp(container.decode(stream), self.stamps[key]), key
                for stamp in self.stamps[position : number + 1]:
                    if (frame := next(frames, None)) is None or frame.pts != stamp:
                        return None
                found[number], position = _pixels(frame), number + 1
        return found


def open_video(path: str) -> Video:
    """Raises an error that names the file if it is no video, or is cut short."""
    if not os.path.isfile(path):
        raise missing("video", path)
    status = os.stat(path)
    return _indexed(path, (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns))


@functools.lru_cache(_INDEXED_VIDEOS)
def _indexed(path: str, version: tuple[int, ...]) -> Video:
    with _opened(path) as (container, stream):
        packets, stored, end = [], 0, 0.0
        for packet in container.demux():
            if packet.size and (stamp := packet.pts or packet.dts) is not None:
                end = max(end, (stamp + (packet.duration or 0)) * float(packet.time_base))
            if packet.size and packet.stream is stream:
                stored += 1
                if packet.is_corrupt:
                    raise ValueError("it is cut short")
                if not packet.is_discard:  # by an edit list
                    packets.append((packet.pts, packet.dts, packet.is_keyframe))
        if not packets:
            raise ValueError("it has no frames")
        _check_length(container, stream, stored, end)
        # AVI has no stamps, and FFmpeg's guesses hold only for frames that are stored in order.
        is_avi = container.format.name == "avi"
        is_stamped = all(pts is not None and (pts == dts or not is_avi) for pts, dts, _ in packets)
        shown = sorted(packets, key=lambda packet: packet[0]) if is_stamped else []
        keys = [number for number, (_, _, is_key) in enumerate(shown) if is_key]
        return Video(path, len(packets), stream.average_rate, [each[0] for each in shown], keys)


def _check_length(container: Any, stream: Any, stored: int, end_seconds: float) -> None:
    """Only by time: where a camera dropped frames, a header counts more than are stored."""
    if stream.frames:
        stated = stream.frames / stream.average_rate if stored < stream.frames else 0
    else:
        stated = (container.duration or 0) / 1e6
    if end_seconds and stated - end_seconds > max(_SLACK_SECONDS, _SLACK_SHARE * stated):
        raise ValueError(f"it is cut short at {end_seconds:.1f} of {float(stated):.1f} seconds")


@contextlib.contextmanager
def _opened(path: str) -> Iterator[tuple[Any, Any]]:
    """The container and its video stream. Whatever goes wrong with them names the file."""
    preload("av")
    try:
        import av
    except ImportError:
        problem = f'to read videos such as {path}, pip install "pycaffe-lite[video]"'
        raise DataError(None, printable(problem)) from None
    options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "file"}
    # A title need not be UTF-8. From version 19 on, PyAV accepts that and has no such setting.
    is_strict = int(av.__version__.partition(".")[0]) < 19
    tags: dict[str, Any] = {"metadata_errors": "ignore"} if is_strict else {}
    try:
        name = "file:" + os.path.abspath(path)
        with av.open(name, container_options=options, **tags) as container:
            if (stream := container.streams.best("video")) is None:
                raise ValueError("it has no pictures")
            # Callers share videos out among the cores. By default, damage would be painted over.
            decoder: Any = stream.codec_context
            decoder.thread_count = 1
            decoder.options = {"err_detect": "explode", "max_pixels": str(MAX_PIXELS)}
            yield container, stream
    except (MemoryError, CaffeError):
        raise
    except Exception as error:  # PyAV raises many kinds
        cause = getattr(error, "strerror", None) or error
        problem = f"the video {path} cannot be decoded ({cause}); replace or remove it"
        raise DataError(None, printable(problem)) from None


def _from_stamp(frames: Iterable[Any], stamp: int) -> Iterator[Any]:
    """A seek may land early."""
    return itertools.dropwhile(lambda frame: frame.pts is not None and frame.pts < stamp, frames)


def _pixels(frame: Any) -> Pixels:
    """A phone stores its sensor's pixels, and the angle that turns them upright."""
    if frame.is_corrupt:
        raise ValueError("a frame is damaged")
    pixels = frame.to_ndarray(format="bgr24", interpolation="BICUBIC")  # OpenCV's, for the colours
    return np.rot90(pixels, round(frame.rotation / 90))
