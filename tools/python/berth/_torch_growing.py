"""A PyTorch tensor that grows in place."""

import ctypes
import math
import weakref
from collections.abc import Sequence
from typing import Any

from berth._errors import OutOfMemory
from berth._native import format_size
from berth._torch_pools import allocator_on


class GrowingTensor:
    """A tensor that grows along `dim`, up to `shape`, with no move and no copy. It starts with a length of 0.

    It holds memory only for its present length. `tensor` is its elements so far, and their views stay valid
    as it grows. In memory `dim` is outermost, so `tensor` is contiguous only if that is the first.
    """

    def __init__(
        self,
        shape: Sequence[int],
        *,
        dim: int = 0,
        dtype: Any = None,
        device: Any = None,
        pool: str | None = None,
    ) -> None:
        import torch

        self._like = torch.empty(0, dtype=dtype, device=device)
        if not -len(shape) <= dim < len(shape):
            raise ValueError(f"the shape {tuple(shape)} has no dimension {dim}")
        self._dim = dim % len(shape)
        self._most = shape[dim]
        self._row = [size for index, size in enumerate(shape) if index != self._dim]
        if min(shape) <= 0:
            raise ValueError(
                f"every size of a GrowingTensor must be above 0, and the shape is {tuple(shape)}"
            )
        self._row_bytes = math.prod(self._row) * self._like.element_size()
        self._block = _Block(self._like.device, self._most * self._row_bytes, pool)
        self._lent: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # By size in bytes.
        self._tensor = self._view(0)

    @property
    def tensor(self) -> Any:
        return self._tensor

    def __len__(self) -> int:
        return int(self._tensor.shape[self._dim])

    def resize(self, length: int) -> Any:
        """Returns the new `tensor`, whose added elements are not initialised.

        Shrinking gives memory back, except what a longer view still covers. That goes with a later call.
        """
        if not 0 <= length <= self._most:
            raise ValueError(f"the length must be from 0 to {self._most}, and is {length}")
        # Even if it is large enough, so that a sleeping pool refuses before anything has changed.
        self._block.resize(max(length * self._row_bytes, self._block.size))
        self._tensor = self._view(length)
        if (covered := max(self._lent.keys(), default=0)) < self._block.size:
            self._block.resize(covered)
        return self._tensor

    def append(self, values: Any) -> Any:
        """Copies `values` to the end, without their gradient, and returns the new `tensor`."""
        row = [size for index, size in enumerate(values.shape) if index != self._dim]
        if row != self._row or values.dim() != len(row) + 1:
            raise ValueError(f"the shape {tuple(values.shape)} does not go after {tuple(self._tensor.shape)}")
        length, count = len(self), values.shape[self._dim]
        shorter = self._tensor
        added = self.resize(length + count).narrow(self._dim, length, count)
        try:
            added.copy_(values.detach())
        except BaseException:
            self._tensor = shorter
            raise
        return self._tensor

    def __reduce__(self) -> Any:
        raise TypeError("a GrowingTensor cannot be copied or pickled, but its `tensor` can")

    def _view(self, length: int) -> Any:
        """Each has a storage of its own size, since saving or cloning a storage reads all of it."""
        import torch

        size = length * self._row_bytes
        if size == 0:
            flat = self._like
        elif self._like.is_cuda:
            flat = torch.as_tensor(self._lend(size, _OnCuda), device=self._like.device).view(self._like.dtype)
        else:
            flat = torch.frombuffer(
                self._lend(size, _on_host), dtype=self._like.dtype, count=size // self._like.element_size()
            )
        return flat.view(length, *self._row).movedim(0, self._dim)

    def _lend(self, size: int, make: Any) -> Any:
        """What a storage keeps alive, and which so shows how much of the block is still in use."""
        loan = self._lent.get(size)
        if loan is None:
            loan = self._lent[size] = make(self._block, size)
        return loan


class _Block:
    """A raw block with a reserve, which is freed at its end."""

    address = 0

    def __init__(self, device: Any, reserve: int, pool: str | None) -> None:
        self.allocator, self.is_cuda = allocator_on(device), device.type == "cuda"
        self.reserve, self.size = reserve, 0
        try:
            self.address = self.allocator.allocate(0, reserve=reserve, pool=pool)
        except OutOfMemory as error:
            raise self._out_of_memory(str(error)) from None

    def __del__(self) -> None:
        if self.address != 0:
            self.allocator.deallocate(self.address)

    def resize(self, size: int) -> None:
        if not self.allocator.try_resize(self.address, size):
            sizes = f"from {format_size(self.size)} to {format_size(size)}"
            raise self._out_of_memory(f"out of memory: a tensor cannot grow {sizes}")
        self.size = size

    def _out_of_memory(self, cause: str) -> Any:
        """In PyTorch's own words, which libraries that retry look for."""
        import torch

        on_cpu = "DefaultCPUAllocator: can't allocate memory"
        return torch.OutOfMemoryError(f"{'CUDA out of memory' if self.is_cuda else on_cpu}. Berth is {cause}")


def _on_host(block: _Block, size: int) -> Any:
    # Of the whole reserve, because ctypes makes a type for each length.
    buffer: Any = (ctypes.c_char * block.reserve).from_address(block.address)
    buffer.block = block
    return buffer


class _OnCuda:
    def __init__(self, block: _Block, size: int) -> None:
        self.block = block
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (block.address, False),
            "version": 2,
        }
