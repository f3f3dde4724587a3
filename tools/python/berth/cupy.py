"""Puts Berth under CuPy's arrays."""

import gc
from typing import Any

from berth._errors import OutOfMemory
from berth._hooks import require_in_use
from berth._native import Allocator, CudaAllocators

__all__ = ["install", "uninstall"]


def install(policy: str = "paged") -> Allocator:
    """Makes new arrays come from a policy, and returns the allocator of the current device.

    Each other device gets an allocator of its own at first use. Arrays that exist already stay as they are.
    """
    import cupy

    allocators = CudaAllocators(policy)
    allocator = allocators.at(cupy.cuda.runtime.getDevice())
    _connect(allocators)
    probe = cupy.empty(1, "uint8")
    require_in_use(allocator, probe.data.ptr, "CuPy")
    return allocator


def uninstall() -> None:
    """Makes new arrays come from CuPy's default pool again. Berth's arrays stay good."""
    import cupy

    cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)


class _Block:
    """Frees a raw block at its end."""

    __slots__ = ("address", "allocator")

    def __init__(self, allocator: Allocator, address: int) -> None:
        self.allocator, self.address = allocator, address

    def __del__(self) -> None:
        self.allocator.deallocate(self.address)


def _connect(allocators: CudaAllocators) -> None:
    import cupy

    cuda = cupy.cuda

    def take(device: int, size: int) -> int:
        stream = cuda.get_current_stream().ptr  # CuPy passes none.
        try:
            return allocators.allocate(device, size, stream)
        except OutOfMemory:
            gc.collect()  # As CuPy's own pool does: arrays in reference cycles may hold the room.
        return allocators.allocate(device, size, stream)

    def allocate(size: int) -> Any:
        if size == 0:
            return cuda.MemoryPointer(cuda.Memory(0), 0)
        device = cuda.runtime.getDevice()
        allocator = allocators.at(device)
        try:
            block = _Block(allocator, take(device, size))
        except OutOfMemory as error:
            raise cuda.memory.OutOfMemoryError(size, allocator.stats().reserved_bytes) from error
        return cuda.MemoryPointer(cuda.UnownedMemory(block.address, size, block, device), 0)

    cuda.set_allocator(allocate)
