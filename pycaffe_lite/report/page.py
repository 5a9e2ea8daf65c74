"""Lays an evaluation out as a page that needs no other file, and has no script."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import NamedTuple

import jinja2
import numpy as np
from PIL import Image

from pycaffe_lite.data.images import Pixels
from pycaffe_lite.report.evaluation import Evaluation

#: With more classes the matrix is a picture, of at most so many cells a side.
_MOST_IN_TABLE, _MOST_IN_PICTURE = 30, 1000
_THUMBNAIL = (192, 192)
_RIGHT, _WRONG = (31, 111, 191), (200, 50, 30)


class _Class(NamedTuple):
    name: str
    images: int
    right: int
    #: How often it was the answer.
    answered: int
    #: Its row of the matrix, without zeros and the diagonal, as counts and names.
    taken_for: list[tuple[int, str]]


def render(evaluation: Evaluation, labels: Sequence[str], about: Mapping[str, str]) -> str:
    tally = evaluation.tally
    images, answered = [0] * len(labels), [0] * len(labels)
    taken_for: list[list[tuple[int, str]]] = [[] for _ in labels]
    for (truth, answer), count in tally.confusion.most_common():
        images[truth] += count
        answered[answer] += count
        if truth != answer:
            taken_for[truth].append((count, labels[answer]))
    right = [tally.confusion[i, i] for i in range(len(labels))]
    classes = list(map(_Class, labels, images, right, answered, taken_for))
    tested = sorted((c for c in classes if c.images), key=lambda c: c.right / c.images)
    mistakes = [
        (mistake, evaluation.names[mistake.number], _thumbnail(evaluation.picture(mistake)))
        for mistake in sorted(tally.mistakes, reverse=True)
    ]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["percent"] = lambda share: f"{share:.1%}"
    environment.filters["number"] = lambda count: f"{count:,}"
    template = (resources.files(__package__) / "page.html").read_text("utf-8")
    return environment.from_string(template).render(
        about=about,
        tally=tally,
        total=sum(images),
        classes=classes,
        tested=tested,
        mean=sum(c.right / c.images for c in tested) / max(len(tested), 1),
        matrix=_matrix(tally.confusion, images) if len(labels) > _MOST_IN_TABLE else None,
        mistakes=mistakes,
    )


def _matrix(confusion: Mapping[tuple[int, int], int], images: Sequence[int]) -> str:
    """A cell is stronger for a larger share of its class, and a single image shows."""
    side = min(len(images), _MOST_IN_PICTURE)
    pixels = np.zeros((side, side, 4), np.uint8)
    for (truth, answer), count in confusion.items():
        cell = pixels[truth * side // len(images), answer * side // len(images)]
        strength = round(110 + 145 * count / images[truth])
        if strength > cell[3]:
            cell[:] = *(_RIGHT if truth == answer else _WRONG), strength
    return _data_url(Image.fromarray(pixels), "png")


def _thumbnail(pixels: Pixels | None) -> str | None:
    if pixels is None:
        return None
    image = Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels[:, :, ::-1])
    image.thumbnail(_THUMBNAIL)
    return _data_url(image, "jpeg" if max(image.size) == max(_THUMBNAIL) else "png")


def _data_url(image: Image.Image, kind: str) -> str:
    image.save(file := io.BytesIO(), kind)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
