"""Switches, read from the environment, for finding out what the planner did."""

from __future__ import annotations

import os
import sys


def disabled(stage: str) -> bool:
    """Whether PYCAFFE_LITE_DISABLE lists this stage; docs/gpu.md names them."""
    return stage in os.environ.get("PYCAFFE_LITE_DISABLE", "").split(",")


def level() -> int:
    """PYCAFFE_LITE_DEBUG: 1 prints each plan, 2 its steps too, and 3 kernel sources."""
    text = os.environ.get("PYCAFFE_LITE_DEBUG", "")
    return int(text) if text.isdecimal() else 0


def show(at_level: int, thing: object) -> None:
    if level() >= at_level:
        print(thing, file=sys.stderr)
