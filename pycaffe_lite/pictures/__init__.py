"""Pictures of nets and of training runs. Their libraries come with the `plot` extra."""

from __future__ import annotations

import importlib
from typing import Any

FORMATS = ("svg", "png", "pdf")


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        advice = 'pip install "pycaffe-lite[plot]"'
        raise ImportError(f"pictures need an extra ({error}): {advice}", name=module) from error
