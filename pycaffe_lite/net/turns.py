"""Decorators for the calls that a user makes on a net or its solver, from any thread."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from pycaffe_lite.core.memory import with_synced_views
from pycaffe_lite.core.mutex import holding

Method = TypeVar("Method", bound=Callable[..., Any])


def taking_turns(method: Method) -> Method:
    """The call waits for any other on the same net, and leaves the user's views up to date."""

    @functools.wraps(method)
    def call(self: Any, /, *arguments: Any, **named: Any) -> Any:
        work = functools.partial(with_synced_views, method, self, *arguments, **named)
        return holding((self._graph.turn,), work)

    return cast(Method, call)


def holding_buffers(method: Method) -> Method:
    """It also waits for the nets that share its weights. The method must run no user's code."""

    @functools.wraps(method)
    def call(self: Any, /, *arguments: Any, **named: Any) -> Any:
        return self._graph.mutex.run(functools.partial(method, self, *arguments, **named))

    return taking_turns(cast(Method, call))
