"""Puts Berth under PyTorch's tensors."""

import ctypes

from berth import _native, _torch_cuda, _torch_shim, _torch_spilling
from berth._errors import Error
from berth._hooks import host_allocator, note_in_use, on_host, require_in_use
from berth._native import Allocator
from berth._torch_cuda import pool_name
from berth._torch_growing import GrowingTensor
from berth._torch_pools import copy_to_pool
from berth._torch_spilling import spill_weights

__all__ = ["GrowingTensor", "copy_to_pool", "install", "pool_name", "spill_weights", "uninstall"]


def install(policy: str | Allocator = "paged", device: object = "cpu") -> Allocator:
    """Makes new tensors on `device` come from a policy, and returns its allocator.

    On "cpu" it may be called at any time, also with an allocator. Existing tensors stay as they are.

    On "cuda" it holds for good, and existing tensors stay as they are too. Each device gets its own
    allocator at first use. The one returned is that of "cuda:N", and for "cuda" that of device 0.

    Under `tiered`, tensors spill once they exceed the capacity.
    """
    import torch

    where = torch.device(device)
    if where.type == "cpu":
        return _install_on_cpu(policy)
    if where.type != "cuda":
        raise Error(f"Berth can serve PyTorch on 'cpu' and 'cuda', not on {where.type!r}")
    if not isinstance(policy, str):
        raise TypeError("on CUDA, give a policy's spec: each device gets an allocator of its own")
    _torch_cuda.require_replaceable()
    allocators = _native.CudaAllocators(policy)
    allocator = allocators.at(where.index or 0)  # First, so that a wrong spec changes nothing.
    _torch_cuda.connect(allocators)
    torch.cuda.init()
    return allocator


def uninstall() -> None:
    """Makes new CPU tensors come from PyTorch's earlier allocator again. Berth's tensors stay good."""
    _set_allocator(None)


def _set_allocator(allocator: Allocator | None) -> None:
    _native.set_torch_allocator(allocator)
    note_in_use(on_host, "PyTorch", allocator)


def _install_on_cpu(policy: str | Allocator) -> Allocator:
    import torch

    if isinstance(policy, str):
        policy = _native.make_allocator_for_tensors("host", policy)
    allocator = host_allocator(policy)
    shim = _torch_shim.load()
    _torch_spilling.watch_host(allocator)
    _set_allocator(allocator)
    try:
        shim.berth_torch_install(ctypes.c_void_p(_native.torch_calls))
        probe = torch.empty(1, dtype=torch.uint8, device="cpu")
        require_in_use(allocator, probe.data_ptr(), "PyTorch")
    except BaseException:
        uninstall()
        raise
    return allocator
