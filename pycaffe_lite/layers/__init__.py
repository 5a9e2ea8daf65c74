"""The layers. Every module here is imported on first need, so a new layer is one new file."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Mapping

from pycaffe_lite.layers.base import REGISTRY, Layer


@functools.cache
def _import_all() -> None:
    own = dict(REGISTRY)  # a user's layer registered earlier wins over ours of the same name
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    REGISTRY.update(own)


def layer_types() -> Mapping[str, type[Layer]]:
    _import_all()
    return REGISTRY
