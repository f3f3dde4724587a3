"""What the hooks for the runtimes share."""

from berth._errors import Error
from berth._native import Allocator, make_allocator


def host_allocator(policy: str | Allocator) -> Allocator:
    return policy if isinstance(policy, Allocator) else make_allocator("host", policy)


def require_in_use(allocator: Allocator, address: int, runtime: str) -> None:
    """Raises unless a block that the runtime has just allocated is the allocator's."""
    if not allocator.owns(address):
        raise Error(f"{runtime} does not use Berth: something else has set an allocator that comes first")
