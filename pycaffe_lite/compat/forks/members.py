"""Adds a fork's members to our classes, as a fork's `pycaffe.py` adds them to Caffe's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def member_of(
    owner: type, kind: Callable[[Any], Any] = lambda f: f
) -> Callable[[Function], Function]:
    """Makes a function a method of `owner`, or with `kind=property` a property."""

    def add(function: Function) -> Function:
        setattr(owner, function.__name__, kind(function))
        return function

    return add
