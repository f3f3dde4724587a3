"""Puts Berth under CuPy's arrays."""

import gc
from typing import Any

from berth._errors import OutOfMemory
from berth._hooks import note_in_use, on_cuda, require_in_use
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
    _replace_with(None)


def _replace_with(allocators: CudaAllocators | None) -> None:
    replaced = on_cuda.get("CuPy")
    note_in_use(on_cuda, "CuPy", allocators)
    if replaced is not None and replaced not in on_cuda.values():
        for allocator in replaced.made().values():
            allocator.trim()


class _Block:
    """Frees a raw block at its end."""

    __slots__ = ("address", "allocator", "allocators")
    _in_use = on_cuda.values()  # A module's names may be gone at exit.

    def __init__(self, allocators: CudaAllocators, allocator: Allocator, address: int) -> None:
        self.allocators, self.allocator, self.address = allocators, allocator, address

    def __del__(self) -> None:
        # No later array will use what a replaced allocator keeps.
        is_stranded = self.allocators not in self._in_use and self.allocator.size_of(self.address) >= 2**20
        self.allocator.deallocate(self.address)
        if is_stranded:
            self.allocator.trim()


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
            block = _Block(allocators, allocator, take(device, size))
        except OutOfMemory as error:
            raise cuda.memory.OutOfMemoryError(size, allocator.stats().reserved_bytes) from error
        return cuda.MemoryPointer(cuda.UnownedMemory(block.address, size, block, device), 0)

    cuda.set_allocator(allocate)
    _replace_with(allocators)
