"""Connects Berth to PyTorch's pluggable CUDA allocator, where it cannot be the whole allocator."""

import ctypes
import sys
from typing import Any, NoReturn

from berth import _native, _torch_shim
from berth._errors import Error
from berth._native import CudaAllocators

_MISSING = (
    "CUDA graphs, MemPool, memory_summary, snapshots, cudnn.benchmark and sharing tensors between processes "
    "fail, and the memory fraction, PYTORCH_CUDA_ALLOC_CONF and the profiler's memory events do nothing"
)


def connect(allocators: CudaAllocators, reason: str) -> None:
    """`reason` says why there is no better way. It does not start CUDA."""
    import torch

    if torch.cuda.is_initialized():
        raise Error(f"PyTorch has used CUDA already, and Berth must come before that here, because {reason}")
    throw = ctypes.cast(_torch_shim.load().berth_torch_throw, ctypes.c_void_p).value or 0
    hooks = _native.connect_torch_cuda(allocators, throw)
    pluggable = torch._C._cuda_customAllocator(hooks["allocate"], hooks["free"])
    pluggable.set_record_stream_fn(hooks["record_stream"])
    pluggable.set_reset_fn(hooks["empty_cache"])
    pluggable.set_begin_allocate_to_pool(hooks["begin_capture"])
    torch._C._cuda_changeCurrentAllocator(pluggable)
    notice = f"berth: under PyTorch's pluggable CUDA allocator, {_MISSING}. Berth uses it because {reason}"
    torch.cuda._lazy_call(lambda: print(notice, file=sys.stderr))
    torch.cuda._lazy_call(lambda: _shorten_the_way(hooks["calls_for_shim"]))

    # A pluggable allocator has no hook for its figures, but `torch.cuda` looks these up at each call.
    def stats(device: int) -> dict[str, Any]:
        return _as_torch_stats(allocators.at(device).stats())

    def reset_peaks(device: int) -> None:
        allocators.at(device).reset_peaks()

    torch._C._cuda_memoryStats = torch._C._accelerator_getDeviceStats = stats
    torch._C._cuda_resetPeakMemoryStats = torch._C._accelerator_resetPeakStats = reset_peaks
    torch._C._cuda_resetAccumulatedMemoryStats = lambda device: None  # Berth keeps no such sums.
    # The hook refuses too, but by then PyTorch has changed the stream and its random generators.
    torch.cuda.graph.__enter__ = torch.cuda.CUDAGraph.capture_begin = _refuse_capture


def _shorten_the_way(calls: int) -> None:
    """Without the shim a call takes longer, and pages cannot be copied between GPUs that are no peers."""
    try:
        shim = _torch_shim.load_for_hook()
    except (Error, OSError):
        return
    shim.berth_torch_cuda_install(ctypes.c_void_p(calls))


def _as_torch_stats(stats: _native.Stats) -> dict[str, Any]:
    live = {"all": {"current": stats.live_bytes, "peak": stats.peak_live_bytes}}
    return {
        "allocated_bytes": live,
        "active_bytes": live,
        "requested_bytes": live,
        "reserved_bytes": {"all": {"current": stats.reserved_bytes, "peak": stats.peak_reserved_bytes}},
        "allocation": {"all": {"current": stats.live_blocks}},
    }


def _refuse_capture(*args: object, **kwargs: object) -> NoReturn:
    raise Error(
        "Berth cannot serve a CUDA graph through PyTorch's pluggable allocator",
        "capture_unsupported",
    )
