"""Policies written in Python, for trying ideas out."""

import abc
import inspect
import traceback
from collections.abc import Callable
from typing import Any

from berth import _native
from berth._native import Placement, Request


class Policy(abc.ABC):
    """Decides where blocks go. Berth checks each answer, so a wrong one harms no live block.

    It is made from a `SegmentSource`, and is called one method at a time, while other calls wait. So it
    must not use that allocator or its Handles.
    """

    @abc.abstractmethod
    def place(self, request: Request) -> Placement | None:
        """Places a block in the segments that the policy holds, if it can."""

    @abc.abstractmethod
    def release(self, placement: Placement) -> None:
        """Takes back a place that it gave."""

    def grow(self, request: Request) -> Placement | None:
        """Places a block in a new segment. It is called when `place` has failed."""
        return None

    def trim(self, size: int) -> None:
        """Releases idle segments: about `size` bytes, and at least one if it has any."""
        return

    def resize(self, placement: Placement, size: int) -> Placement | None:
        """Changes a block's size where it stands, if it can."""
        return None


def register_policy(name: str, factory: Callable[..., Policy], *, needs_capacity: bool = False) -> None:
    """Makes `name` a policy for `make_allocator`, `replay`, `fit` and `compare`.

    `factory` is usually the class. It gets the `SegmentSource`. Its further parameters are the spec's
    options, and each needs a default: an int for a size, a bool for a flag, or a str.
    """
    defaults = {}
    for parameter in list(inspect.signature(factory).parameters.values())[1:]:
        if not isinstance(parameter.default, int | str):
            raise TypeError(f"option {parameter.name!r} needs a default that is an int, a bool or a str")
        defaults[parameter.name] = parameter.default

    def make(source: _native.SegmentSource, options: dict[str, Any]) -> Policy:
        return factory(source, **{key: value for key, value in options.items() if key in defaults})

    summary = (factory.__doc__ or "a policy in Python").strip().partition("\n")[0]
    _native.add_policy(name, summary, needs_capacity, defaults, make)


def describe_failure(error: BaseException) -> str:
    """One line on an exception in a policy, for the `policy_failure` that it becomes."""
    frames = traceback.extract_tb(error.__traceback__)
    where = f", at line {frames[-1].lineno} of {frames[-1].filename}" if frames else ""
    return f"{type(error).__name__}: {error}{where}"
