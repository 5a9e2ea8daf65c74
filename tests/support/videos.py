"""Small videos and folders of frames for the tests."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image


def write_video(path, frames, codec="ffv1", rotation=0, pixels="yuv420p", **options):
    """`frames` are (count, H, W, 3) in BGR. The default codec loses nothing."""
    av = pytest.importorskip("av", reason="no PyAV; install the video extra")
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, options)
        encoder = stream.codec_context
        encoder.height, encoder.width = frames.shape[1:3]
        encoder.pix_fmt = "bgr0" if codec == "ffv1" else pixels
        if rotation and not hasattr(stream, "set_display_rotation"):
            pytest.skip("this PyAV cannot write a turned video")
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "bgr24")))
        container.mux(stream.encode())


def write_frames(folder, frames, pattern):
    """Numbered from 1. They are PNGs whatever their names say, so that nothing is lost."""
    Path(folder).mkdir(exist_ok=True)
    for number, frame in enumerate(frames, 1):
        image = Image.fromarray(frame[:, :, ::-1] if frame.ndim == 3 else frame)
        image.save(Path(folder, pattern % number), "PNG")


def noise(count, height=10, width=12, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, height, width, 3), np.uint8)


def sliding(count, height=32, width=48, step=1, seed=0):
    """A smooth pattern that moves so many pixels to the right in each frame."""
    coarse = Image.fromarray(noise(1, 4, 6, seed)[0])
    pattern = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
    return np.stack([np.roll(pattern, step * frame, axis=1) for frame in range(count)])
