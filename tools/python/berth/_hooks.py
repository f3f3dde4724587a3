"""What the hooks for the runtimes share."""

import os
from typing import TypeVar

from berth import _limits, _native
from berth._errors import Error
from berth._native import Allocator, CudaAllocators, make_allocator

Memory = TypeVar("Memory", Allocator, CudaAllocators)

# What each runtime has now, with the latest last.
on_host: dict[str, Allocator] = {}
on_cuda: dict[str, CudaAllocators] = {}

# Python warns of a fork in a process that has threads, and Berth's timer is not to be the cause.
os.register_at_fork(before=_native.pause_timer, after_in_parent=_native.resume_timer)


def note_in_use(in_use: dict[str, Memory], runtime: str, memory: Memory | None) -> None:
    in_use.pop(runtime, None)
    if memory is not None:
        in_use[runtime] = memory


def host_allocator(policy: str | Allocator) -> Allocator:
    _limits.watch()
    return policy if isinstance(policy, Allocator) else make_allocator("host", policy)


def require_in_use(allocator: Allocator, address: int, runtime: str) -> None:
    """Raises unless a block that the runtime has just allocated is the allocator's."""
    if not allocator.owns(address):
        raise Error(f"{runtime} does not use Berth: something else has set an allocator that comes first")
