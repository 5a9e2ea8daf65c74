"""The one message that lists every layer type and field of a file that we lack."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pycaffe_lite.core.errors import Where, printable, suggestion
from pycaffe_lite.formats.forks import origin

HOW_TO_SUPPLY = (
    "To supply a layer yourself, subclass caffe.ArrayLayer or caffe.Layer and register it with "
    '@caffe.register_layer("Type") before loading the net.'
)
_MAX_PLACES, _MAX_KINDS = 30, 200


@dataclass(frozen=True)
class Lack:
    """A layer of an unknown type or with unknown fields, or unknown fields outside any layer."""

    where: Where
    unknown_type: bool = False
    #: Each as the block that holds it, and its name.
    fields: tuple[tuple[str, str], ...] = ()


def describe_lacks(lacks: Sequence[Lack], known_types: Collection[str]) -> str:
    """A line for each kind of lack, with its fork and its places."""
    groups: dict[tuple[Any, ...], list[Lack]] = {}
    for lack in lacks:
        groups.setdefault((lack.where.layer_type, lack.unknown_type, lack.fields), []).append(lack)
    lines = [
        printable(f"{_title(group[0], known_types)}: {listed(map(_place, group))}")
        for group in list(groups.values())[:_MAX_KINDS]
    ]
    if len(groups) > _MAX_KINDS:
        lines.append(f"and {len(groups) - _MAX_KINDS} more kinds")
    in_layers = [lack.where.layer is not None for lack in lacks]
    what = "layers" if all(in_layers) else "layers and fields" if any(in_layers) else "fields"
    advice = HOW_TO_SUPPLY if any(in_layers) else "Each changes the results; remove it to go on."
    return "\n  ".join([f"these {what} are not supported:", *lines]) + f"\n{advice}"


def _title(lack: Lack, known_types: Collection[str]) -> str:
    kind = lack.where.layer_type
    names = ", ".join(dict.fromkeys(name[:100] for _, name in lack.fields))
    if lack.unknown_type and (fork := origin(kind)):
        forks = [fork]
    else:
        forks = [fork for block, name in lack.fields if (fork := origin(name, block))]
    title = f"{kind} with {names}" if kind and names else kind or names
    if forks:
        return f"{title}, from {' and '.join(dict.fromkeys(forks))}"
    slip = suggestion(kind[:100], known_types) if lack.unknown_type else ""
    return f"{title} ({slip.removeprefix('; ')})" if slip else title


def _place(lack: Lack) -> str:
    where = lack.where
    if where.layer is None:
        return f"line {where.line}"
    return f'"{where.layer}"' + (f" (line {where.line})" if where.line else "")


def listed(items: Iterable[Any]) -> str:
    items = list(items)
    rest = f" and {len(items) - _MAX_PLACES} more" if len(items) > _MAX_PLACES else ""
    return ", ".join(map(str, items[:_MAX_PLACES])) + rest
