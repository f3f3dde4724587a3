"""Finds the allocator that the runtimes use."""

from berth import _serving
from berth._errors import Error
from berth._hooks import on_cuda, on_host
from berth._native import Allocator


def current(device: object = "cpu") -> Allocator | None:
    """The allocator that was last installed for "cpu", "cuda" or "cuda:N", or None if there is none.

    Under `berth run` it is there before the script imports a runtime. "cuda" means device 0.
    """
    name = str(device)
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise Error(f"the device is 'cpu', 'cuda' or 'cuda:N', not {name!r}", "invalid_argument")
    run = _serving.join_job()
    if kind == "cpu":
        return next(reversed(on_host.values()), run.host if run and not run.has_served_host else None)
    allocators = next(reversed(on_cuda.values()), run.cuda if run and not run.has_served_cuda else None)
    return allocators.at(int(index or 0)) if allocators is not None else None
