"""Tells Berth when the program limits its own memory, so that Berth makes way."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from berth import _native
from berth._import_watch import after_import


@functools.cache
def watch() -> None:
    # An audit hook would see these calls too, but would slow every `id` in the process.
    after_import("resource", _wrap)


def _wrap() -> None:
    names = vars(sys.modules["resource"])
    kinds = (names["RLIMIT_AS"], names["RLIMIT_DATA"])
    for place_of_kind, name in enumerate(["setrlimit", "prlimit"]):
        names[name] = _Followed(names[name], place_of_kind, kinds)


class _Followed:
    """Unlike a function of Python's, and like the one that it replaces, it does not bind as a method."""

    def __init__(self, function: Callable[..., Any], place_of_kind: int, kinds: tuple[int, int]) -> None:
        functools.update_wrapper(self, function)
        self.function, self.place_of_kind, self.kinds = function, place_of_kind, kinds

    def __call__(self, *arguments: Any) -> Any:
        result = self.function(*arguments)
        if len(arguments) > self.place_of_kind + 1 and arguments[self.place_of_kind] in self.kinds:
            _native.follow_limits()
        return result

    def __reduce__(self) -> str:
        return self.function.__name__
