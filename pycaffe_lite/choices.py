"""Settings in which a thread follows the latest choice of any, until it makes its own."""

from __future__ import annotations

import threading
from typing import Any


class Choices:
    def __init__(self, **defaults: Any) -> None:
        self._latest = defaults
        self._own = threading.local()

    def choose(self, name: str, value: object) -> None:
        self._latest[name] = vars(self._own)[name] = value

    def chosen(self, name: str) -> Any:
        return vars(self._own).get(name, self._latest[name])
