"""Images as pycaffe's scripts hold them: (height, width, channels) arrays, RGB, from 0 to 1."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pycaffe_lite.core.arrays import HostArray
from pycaffe_lite.formats.files import PathLike

if TYPE_CHECKING:
    from PIL.Image import Image

#: scikit-image's weights of red, green and blue in grey (ITU-R BT.709).
_LUMINANCE = (0.2125, 0.7154, 0.0721)
_DOWNLOAD_TIMEOUT_SECONDS = 60


def load_image(filename: PathLike | IO[bytes], color: bool = True) -> HostArray:
    """(H, W, 3) in RGB order, or without `color` (H, W, 1). Takes a path, a URL or an open file."""
    from PIL import Image

    if isinstance(filename, str) and filename.startswith(("http://", "https://")):
        from urllib.request import urlopen

        with urlopen(filename, timeout=_DOWNLOAD_TIMEOUT_SECONDS) as response:
            filename = io.BytesIO(response.read())
    with Image.open(filename) as image:
        pixels = _pixels(image)
    if pixels.ndim == 2:
        pixels = np.repeat(pixels[:, :, None], 3 if color else 1, axis=2)
    elif color:
        pixels = pixels[:, :, :3]
    else:
        alpha = pixels[:, :, 3:] if pixels.shape[2] == 4 else 1
        on_white = pixels[:, :, :3] * alpha + (1 - alpha)
        pixels = (on_white @ _LUMINANCE)[:, :, None]
    return np.ascontiguousarray(pixels, np.float32)


def _pixels(image: Image) -> NDArray[np.float64]:
    """Grey (without a channel axis), RGB or RGBA."""
    if image.mode == "F":
        return np.asarray(image, np.float64)
    if image.mode.startswith("I"):
        return np.asarray(image) / 65535
    if image.mode in ("1", "L"):
        return np.asarray(image.convert("L")) / 255
    pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGBA"))
    return pixels[:, :, : 3 if image.mode == "P" else 4] / 255  # pycaffe ignores a palette's alpha


def resize_image(im: ArrayLike, new_dims: Iterable[int], interp_order: int = 1) -> HostArray:
    """An (H, W, K) or (H, W) image at the size `new_dims`, by splines of order 0 to 5.

    The values are those of Caffe 1.0 with scikit-image 0.19. With 1 or 3 channels, pixel centres
    are aligned, the border is mirrored, and a Gaussian blur comes before shrinking. With any other
    number, the corner pixels are aligned and nothing is blurred.
    """
    from scipy import ndimage

    image, size = np.asarray(im), _size(new_dims)
    if image.ndim == 2:
        return resize_image(image[:, :, None], size, interp_order)[:, :, 0]
    if image.ndim != 3 or not image.size:
        raise ValueError(f"an image has shape (height, width, channels), not {image.shape}")
    if interp_order not in range(6):
        raise ValueError(f"interp_order is from 0 to 5, not {interp_order!r}")
    if image.shape[2] not in (1, 3):
        zoom = (*np.divide(size, image.shape[:2]), 1)
        return ndimage.zoom(image, zoom, order=interp_order).astype(np.float32)
    if image.dtype not in (np.float32, np.float64):
        image = image.astype(np.float64)
    shrink = np.divide(image.shape[:2], size)
    blurred = ndimage.gaussian_filter(image, (*np.maximum((shrink - 1) / 2, 0), 0), mode="mirror")
    planes = [
        ndimage.zoom(plane, 1 / shrink, order=interp_order, mode="mirror", grid_mode=True)
        for plane in np.moveaxis(blurred, 2, 0)
    ]
    resized = np.stack(planes, axis=2)  # splines above order 1 overshoot, hence the clip
    return resized.clip(np.nanmin(image), np.nanmax(image)).astype(np.float32)


def oversample(images: Sequence[ArrayLike] | NDArray[Any], crop_dims: Iterable[int]) -> HostArray:
    """Ten crops of each (H, W, K) image: the four corners, the centre, and then their mirrors."""
    height, width = _size(crop_dims)
    crops = []
    for image in map(np.asarray, images):
        centre = centre_crop(image, (height, width))
        five = [
            image[rows, columns]
            for rows in (slice(height), slice(-height, None))
            for columns in (slice(width), slice(-width, None))
        ] + [centre]
        crops += five + [crop[:, ::-1] for crop in five]
    return np.array(crops, np.float32)


def centre_crop(image: NDArray[Any], crop_dims: Iterable[int]) -> NDArray[Any]:
    height, width = _size(crop_dims)
    if image.ndim != 3 or image.shape[0] < height or image.shape[1] < width:
        raise ValueError(
            f"cannot crop {height} x {width} from shape {image.shape}; an image has shape "
            "(height, width, channels) and is at least as large as its crop"
        )
    top, left = (image.shape[0] - height) // 2, (image.shape[1] - width) // 2
    return image[top : top + height, left : left + width]


def _size(dims: Iterable[float]) -> tuple[int, int]:
    """Scripts also pass whole floats, and an image's whole shape."""
    sizes = list(dims)
    if len(sizes) not in (2, 3) or any(size < 1 or size != int(size) for size in sizes):
        raise ValueError(f"a size is (height, width) in positive whole numbers, not {dims!r}")
    return int(sizes[0]), int(sizes[1])
