"""Fields that the schema lacks: slips, additions of forks, and settings of users' own layers."""

from __future__ import annotations

import functools
import json
from dataclasses import replace
from typing import Any

from pycaffe_lite.core.errors import FormatError, Where, intended, printable, suggestion
from pycaffe_lite.formats import caffe_pb2 as pb
from pycaffe_lite.formats.forks import FORK_OF, HOW_TO_SUPPLY
from pycaffe_lite.formats.prototxt import Block, Unknown, quote_line
from pycaffe_lite.formats.schema import fields_of, settings_blocks

#: The layer types that users have registered. Their layers may hold `*_param` blocks of their own.
USER_TYPES: set[str] = set()

_MAX_LISTED = 30


def settle_unknown_fields(root: Block, text: str, file: str) -> None:
    """Stores the settings of users' layers, and raises one FormatError for whatever is left."""
    layers = [block for block in root.walk() if block.is_layer]
    for layer in layers:
        if layer.message.type in USER_TYPES:
            _keep_own_blocks(layer)
    if not any(block.unknown for block in root.walk()):
        return
    owners = {id(block): layer for layer in layers for block in layer.walk()}
    types = {id(layer): layer.where(file).layer_type for layer in layers}
    found = sorted(
        ((odd, block, owners.get(id(block))) for block in root.walk() for odd in block.unknown),
        key=lambda entry: entry[0].offset,
    )
    if any(layer and _is_addition(odd, types[id(layer)]) for odd, _, layer in found):
        raise _unsupported_layers(layers, file)
    odd, block, owner = found[0]
    where = replace(owner.where(file), line=odd.line) if owner else Where(file, odd.line)
    others = sorted({other.line for other, _, _ in found} - {odd.line})
    more = f"\nOther unknown fields are on line {_listed(others)}." if others else ""
    raise FormatError(where, _explain(odd, block) + quote_line(text, odd.offset) + more)


def stored_settings(spec: pb.LayerParameter) -> dict[str, list[Any]]:
    """The values of each field in the `*_param` blocks of a user's own layer."""
    try:
        settings = json.loads(spec.own_settings or "{}", object_hook=_only_lists)
    except (ValueError, RecursionError):
        settings = None
    if not isinstance(settings, dict):
        raise FormatError(
            Where(layer=spec.name), "own_settings is not for writing by hand; use a *_param block"
        )
    return settings


def store_settings(spec: pb.LayerParameter, settings: dict[str, list[Any]]) -> None:
    """Keeps them in the message, so that they last through copying, pickling and saving."""
    spec.own_settings = json.dumps(stored_settings(spec) | settings)


def _only_lists(block: dict[str, Any]) -> dict[str, Any]:
    if not all(isinstance(values, list) for values in block.values()):
        raise ValueError
    return block


def _keep_own_blocks(layer: Block) -> None:
    for odd in list(layer.unknown):
        if odd.name.endswith("_param") and isinstance(odd.value, dict):
            store_settings(layer.message, odd.value)
            layer.unknown.remove(odd)
    for child in layer.children:  # a block that the schema has, if the user's layer replaces ours
        if child.name.endswith("_param"):
            extra: dict[str, list[Any]] = {}
            for odd in child.unknown:
                extra.setdefault(odd.name, []).append(odd.value)
            if extra:
                store_settings(layer.message, extra)
            child.unknown.clear()


def _is_addition(odd: Unknown, layer_type: str) -> bool:
    """Whether a fork added this field to a layer, rather than somebody misspelt it."""
    if layer_type in FORK_OF or odd.name in FORK_OF:
        return True
    if not odd.name.endswith("_param") or layer_type in settings_blocks():
        return False
    return not _near_block(odd.name)


@functools.lru_cache
def _near_block(name: str) -> str | None:
    """Compares stems, since the ending that all blocks share would make any two look alike."""
    stems = [block.removesuffix("_param") for block in settings_blocks().values()]
    near = intended(name[:100].removesuffix("_param"), stems)
    return near and f"{near}_param"


def _explain(odd: Unknown, block: Block) -> str:
    fields = fields_of(block.type)
    if odd.name in fields:
        return f"there is no layer type {odd.value}{suggestion(odd.value, fields[odd.name].values)}"
    name = odd.name[:100]
    holder = block.name or {"NetParameter": "a net", "SolverParameter": "a solver"}[block.type]
    problem = f'{holder} has no field "{name}"'
    if name in FORK_OF:
        return f"{problem}; it comes from {FORK_OF[name]} and is not supported, so remove it"
    if block.type == "LayerParameter" and name in ("blobs_lr", "weight_decay"):
        return f"{problem}; that is the old syntax for param {{ lr_mult: ... decay_mult: ... }}"
    if block.is_layer and name.endswith("_param"):
        own = settings_blocks().get(block.message.type)
        meant = _near_block(name) or (own not in block.lines and own)
        return problem + (f'; did you mean "{meant}"?' if meant else "")
    blocks = [spec for spec in fields.values() if spec.type == "message"]
    homes = [spec.name for spec in blocks if name in fields_of(spec.message)]
    present = [home for home in homes if home in block.lines]
    if len(present or homes) == 1:
        return f"{problem}; it belongs inside {(present or homes)[0]}"
    return problem + suggestion(name, fields)


def _unsupported_layers(layers: list[Block], file: str) -> FormatError:
    """Lists by type each layer that has unknown fields or is known to come from a fork."""
    groups: dict[str, list[Where]] = {}
    for layer in layers:
        where = layer.where(file)
        unknown = [odd for block in layer.walk() for odd in block.unknown]
        if not unknown and (where.layer_type not in FORK_OF or where.layer_type in USER_TYPES):
            continue
        names = ", ".join(dict.fromkeys(odd.name for odd in unknown if odd.name != "type"))
        forks = [FORK_OF.get(where.layer_type), *(FORK_OF.get(odd.name) for odd in unknown)]
        fork = next(filter(None, forks), None)
        title = where.layer_type + (f" with {names}" if names else "")
        groups.setdefault(title + (f", from {fork}" if fork else ""), []).append(where)
    lines = [
        printable(f"{title}: " + _listed([f'"{w.layer}" (line {w.line})' for w in places]))
        for title, places in groups.items()
    ]
    first = next(iter(groups.values()))[0]
    listing = "".join(f"\n  {line}" for line in lines)
    return FormatError(
        Where(file, first.line), f"these layers are not supported:{listing}\n{HOW_TO_SUPPLY}"
    )


def _listed(items: list[Any]) -> str:
    rest = f" and {len(items) - _MAX_LISTED} more" if len(items) > _MAX_LISTED else ""
    return ", ".join(map(str, items[:_MAX_LISTED])) + rest
