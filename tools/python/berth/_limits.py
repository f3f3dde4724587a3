"""Tells Berth when the program limits its own memory, so that Berth makes way."""

import functools
import resource
from collections.abc import Callable
from typing import Any

from berth import _native


@functools.cache
def watch() -> None:
    # An audit hook would see these calls too, but would slow every `id` in the process.
    vars(resource).update(setrlimit=_followed(resource.setrlimit, 0), prlimit=_followed(resource.prlimit, 1))


def _followed(function: Callable[..., Any], place_of_kind: int) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        result = function(*arguments)
        is_setting = len(arguments) > place_of_kind + 1
        if is_setting and arguments[place_of_kind] in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
            _native.follow_limits()
        return result

    return call
