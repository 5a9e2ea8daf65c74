"""Photographs of ImageNet's usual size, cut from one that scikit-image ships."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import skimage.data
from PIL import Image


def write_photos(folder: Path, count: int, extension: str = "jpg") -> Path:
    """500x375 each; a JPEG has quality 90. Returns their list, whose paths are absolute."""
    source = Image.fromarray(skimage.data.astronaut()).resize((900, 900))

    def write(index: int) -> str:
        left, top, path = index % 400, index // 8 % 500, folder / f"{index}.{extension}"
        source.crop((left, top, left + 500, top + 375)).save(path, quality=90)
        return f"{path} {index % 10}\n"

    with ThreadPoolExecutor() as pool:
        (folder / f"{extension}.txt").write_text("".join(pool.map(write, range(count))))
    return folder / f"{extension}.txt"
