"""Reads a mask: an image whose pixels are classes.

A class is the number that the file stores, and not the brightness that a viewer shows for it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pycaffe_lite.core.errors import DataError, printable
from pycaffe_lite.data import images, metadata
from pycaffe_lite.data.orientation import (
    LabellingTool,
    Photo,
    View,
    exif_orientation,
    is_sideways,
)

if TYPE_CHECKING:
    from PIL.Image import Image

BINARY_MASKS = (
    "if masks mark objects with 255, save them with 1 in its place, or pass the labels through a "
    "Threshold layer"
)
_ADVICE = "save them as a grey PNG whose values are the classes, or as one with a palette"
#: How far JPEG's noise takes nearly all the pixels of a black and white image, in levels.
_NOISE, _NEARLY_ALL = 48, 0.98


@dataclass(frozen=True)
class Mask:
    path: str
    #: (H, W, 1), or (H, W, 3) of blue, green and red if the classes are colours.
    values: NDArray[Any]
    #: Whether its own EXIF data has turned it upright.
    is_turned: bool = False
    #: (N, 3) of red, green and blue, if the values are indices into a palette of colours.
    palette: NDArray[np.uint8] | None = None

    def view(self, photo: Photo) -> View | None:
        """The view of the photo that it was drawn on, if it tells."""
        return photo.view_of(self.values.shape[:2]) or ("upright" if self.is_turned else None)

    def on(self, photo: Photo, tool: LabellingTool) -> NDArray[Any]:
        """The values, turned as the photo's pixels are. They may have another size."""
        values = images.turned(self.values, photo.turn_from(tool.view(photo, self.view(photo))))
        if is_sideways(values.shape[:2], photo.pixels.shape[:2]):
            sizes = ("{}x{}".format(*array.shape) for array in (photo.pixels, values))
            raise DataError(
                None,
                "the image is {}, but its labels are {}, and no EXIF data tells which way to turn "
                "them; save both the same way up".format(*sizes),
            )
        return values


def read_mask(path: str) -> Mask:
    """A palette's indices, or else grey levels of any depth, or else colours."""
    file = images.read_file(path)
    is_jpeg = file.startswith(metadata.JPEG_START)
    palette = None
    if is_jpeg:
        values = images.decode_image(file, "native", f"the image {path}")
    else:
        with images.decoding(file, f"the image {path}"), images.open_image(file) as image:
            values = _stored_numbers(image)
            colors = np.array(image.getpalette() or [], np.uint8).reshape(-1, 3)
            if (colors != colors[:, :1]).any() and len(colors) > values.max():
                palette = colors
    values = _one_channel(values)
    if is_jpeg or (file[8:12] == b"WEBP" and b"VP8 " in file[12:64]):
        values = _without_noise(values, path)
    orientation, _ = exif_orientation(file)
    is_tiff = file.startswith((b"II", b"MM"))  # Pillow has turned it already
    values = values if is_tiff else images.turned(values, orientation)
    return Mask(path, values, orientation != 1, palette)


def read_class_mask(path: str) -> Mask:
    """A mask of one number for each pixel."""
    mask = read_mask(path)
    if mask.values.shape[2] > 1:
        raise DataError(None, f"the labels {printable(path)} are in colours; {_ADVICE}")
    return mask


def read_grey_mask(path: str) -> Mask:
    """An image of brightnesses, such as the strengths of edges."""
    photo = Photo.read(path, "gray")
    values = images.turned(photo.pixels, photo.orientation if photo.view == "stored" else 1)
    return Mask(path, values, photo.orientation != 1)


def _stored_numbers(image: Image) -> NDArray[Any]:
    """(H, W, channels), with any alpha last."""
    largest = _largest_stored(image)  # before loading, which forgets how the file is laid out
    if image.mode in ("P", "PA"):
        return _palette_numbers(image)[:, :, None]
    if len(image.getbands()) > 1 and largest > 255:
        raise ValueError(f"it has several channels of 16 bits; for classes, {_ADVICE}")
    if len(image.getbands()) > 1:
        values = np.asarray(image.convert("RGBA"))[:, :, [2, 1, 0, 3]]
    else:
        values = np.asarray(image)[:, :, None]
    if image.mode == "1":
        return (values != 0).astype(np.uint8)
    if image.mode == "F" and not (np.isfinite(values) & (values == np.rint(values))).all():
        raise ValueError("it holds fractions, and a class is a whole number")
    white = 65535 if image.mode[0] in "IF" else 255
    if largest < white:  # Pillow has stretched the numbers
        return np.rint(values * (largest / white)).astype(values.dtype)
    return values


def _largest_stored(image: Any) -> int:
    """The largest number that the file has room for in a channel, or 65535 if that is more."""
    codec, _, _, layout = image.tile[0] if image.tile else ("", 0, 0, "")
    if codec in ("ppm", "ppm_plain") and isinstance(layout, tuple):
        return int(layout[-1])
    layout = str(layout[0] if isinstance(layout, tuple) else layout)
    if layout.startswith(("L;2", "L;4")):
        return (1 << int(layout[2])) - 1
    return 65535 if ";16" in layout or image.mode[0] in "IF" else 255


def _palette_numbers(image: Image) -> NDArray[Any]:
    """The indices, unless the palette is only how the file holds a grey image.

    GIF has no other way to, and an optimiser makes a palette of just the levels in use.
    A person's palette of greys has entries to spare, or climbs evenly from black to a bright grey.
    """
    indices = np.asarray(image.getchannel(0) if image.mode == "PA" else image)
    colors = np.array(image.getpalette() or [], np.uint8).reshape(-1, 3)
    if len(colors) <= indices.max() or (colors != colors[:, :1]).any():
        return indices
    levels = colors[:, 0]
    if image.format != "GIF":
        used = np.unique(indices)
        listed = np.trim_zeros(levels, "b").astype(int)  # some writers pad with black
        steps = np.diff(listed)
        is_ramp = len(steps) and not listed[0] and np.ptp(steps) <= 1 and listed[-1] > 127
        if is_ramp or len(used) < len(listed):
            return indices
    return levels[indices]


def _one_channel(values: NDArray[Any]) -> NDArray[Any]:
    """Drops alpha, unless only that shows the classes, and colours that are all grey."""
    colors, alpha = values[:, :, :3], values[:, :, 3:]
    if alpha.size and (alpha != alpha[0, 0]).any() and (colors == colors[0, 0]).all():
        return alpha
    return colors[:, :, :1] if (colors == colors[:, :, :1]).all() else colors


def _without_noise(values: NDArray[Any], path: str) -> NDArray[Any]:
    """Lossy compression invents classes along every edge. Only black and white can be recovered."""
    if (values == values[0, 0]).all():
        return values
    is_white = values.mean(axis=2, keepdims=True) > 127
    is_clear = abs(values - 255 * is_white) <= _NOISE
    if is_white.any() and is_clear.mean() >= _NEARLY_ALL and not _has_dark_classes(values):
        return is_white * np.uint8(255)
    raise DataError(
        None,
        f"the labels {printable(path)} are compressed with loss, which changes the classes along "
        f"their edges; export them again, and {_ADVICE}",
    )


def _has_dark_classes(values: NDArray[Any]) -> bool:
    """Whether flat blocks of 8x8 come in several dark greys. Noise leaves no block flat."""
    rows, columns = (size // 8 for size in values.shape[:2])
    blocks = values[: 8 * rows, : 8 * columns, 0].reshape(rows, 8, columns, 8)
    low, high = blocks.min(axis=(1, 3)), blocks.max(axis=(1, 3))
    return len(np.unique(low[(low == high) & (low < 255 - _NOISE)])) > 1
