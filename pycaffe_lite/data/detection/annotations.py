"""An image's annotation file: Pascal VOC's XML, SSD's JSON for COCO, or lines of text."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple
from xml.etree import ElementTree

from pycaffe_lite.core.errors import DataError, Where, printable
from pycaffe_lite.data.detection.lists import LabelMap, fields, numbered_lines
from pycaffe_lite.formats.text import read_text

_EDGES = ("xmin", "ymin", "xmax", "ymax")
_TRUTHS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


class Box(NamedTuple):
    label: int
    #: xmin, ymin, xmax and ymax, in pixels.
    edges: list[float]
    is_difficult: bool = False


class Annotations(NamedTuple):
    boxes: list[Box]
    #: The height and width that the boxes were drawn on, if the file says.
    size: tuple[float, float] | None = None


def _number(value: Any, name: str, where: Where) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    found = "is missing" if value is None else f'is "{printable(str(value)[:40])}"'
    raise DataError(where, f"{name} {found}; give a number, such as 12 or 12.5")


def _size(height: Any, width: Any, where: Where) -> tuple[float, float] | None:
    """Some tools write 0 or nothing."""
    size = _number(height or 0, "the height", where), _number(width or 0, "the width", where)
    return size if min(size) > 0 else None


def _truth(value: Any, name: str, where: Where) -> bool:
    if (word := str(value or "").strip().lower()) not in _TRUTHS:
        raise DataError(where, f'{name} is "{printable(word[:40])}"; use 0 or 1')
    return _TRUTHS[word]


def read_xml(path: str, labels: LabelMap) -> Annotations:
    text, where = read_text(path), Where(path)
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        line = error.position[0] + text[: len(text) - len(text.lstrip())].count("\n")
        problem = f"this is not well-formed XML ({str(error).partition(':')[0]})"
        raise DataError(Where(path, line), f"{problem}; mend it, or check -label_type") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        problem = f"the file holds <{printable(root.tag)}>, and not Pascal VOC's <annotation>"
        raise DataError(where, f"{problem}; export the boxes in that format")
    boxes = []
    for number, item in enumerate(root.findall("object"), 1):
        label = labels.label(item.findtext("name", "").strip(), where)
        edges = [
            _number(item.findtext(f"bndbox/{edge}"), f"<{edge}> of object {number}", where)
            for edge in _EDGES
        ]
        is_difficult = _truth(item.findtext("difficult"), f"<difficult> of object {number}", where)
        boxes.append(Box(label, edges, is_difficult))
    height, width = (root.findtext(f"size/{side}", "").strip() for side in ("height", "width"))
    return Annotations(boxes, _size(height, width, where))


def read_json(path: str, labels: LabelMap) -> Annotations:
    """{"image": {"height", "width"}, "annotation": [{"category_id", "bbox", "iscrowd"}]}"""
    where = Where(path)
    try:
        root = json.loads(read_text(path))
        boxes = []
        for number, item in enumerate(root["annotation"], 1):
            x, y, width, height = (
                _number(n, f"bbox of object {number}", where) for n in item["bbox"]
            )
            is_crowd = _truth(item.get("iscrowd"), f"iscrowd of object {number}", where)
            label = labels.label(str(item["category_id"]), where)
            boxes.append(Box(label, [x, y, x + width, y + height], is_crowd))
        image = root.get("image", {})
        return Annotations(boxes, _size(image.get("height"), image.get("width"), where))
    except json.JSONDecodeError as error:
        problem = f"this is not JSON ({error.msg}); mend it, or check -label_type"
        raise DataError(Where(path, error.lineno), problem) from None
    except DataError:
        raise
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise DataError(
            where,
            'each image takes a file of the form {"annotation": [{"category_id": 1, '
            '"bbox": [x, y, width, height]}]}',
        ) from None


def read_lines(path: str, labels: LabelMap | None) -> Annotations:
    """`label xmin ymin xmax ymax`. With a label map, a class's name may stand for its label."""
    boxes = []
    for place, (where, line) in enumerate(numbered_lines(path, "annotation file")):
        label, *rest = fields(line)
        if not place and [word.lower() for word in rest] == list(_EDGES):
            continue
        if len(rest) != len(_EDGES):
            problem = f"the line has {len(rest) + 1} fields; give `label xmin ymin xmax ymax`"
            raise DataError(where, problem)
        edges = [_number(value, edge, where) for value, edge in zip(rest, _EDGES)]
        if 0 < max(edges) <= 1 and not all(edge.is_integer() for edge in edges):
            raise DataError(
                where,
                "these look like fractions of the image, as Darknet has them; "
                "give `label xmin ymin xmax ymax` in pixels",
            )
        if label.isdecimal() and len(label) < 10:
            boxes.append(Box(int(label), edges))
        elif labels:
            boxes.append(Box(labels.label(label, where), edges))
        else:
            raise DataError(where, f'the label is "{printable(label[:40])}"; give a whole number')
    return Annotations(boxes)


#: By `-label_type`.
READERS: dict[str, Callable[[str, Any], Annotations]] = {
    "xml": read_xml,
    "json": read_json,
    "txt": read_lines,
}
