"""Makes Berth PyTorch's CUDA allocator."""

import ctypes
import functools
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

from berth import _native, _torch_hook, _torch_shim, _torch_spilling
from berth._errors import Error
from berth._hooks import note_in_use, on_cuda
from berth._native import CudaAllocators

# The versions whose `CUDAAllocator` the shim has been written for.
OLDEST, NEWEST = (2, 11), (2, 16)

_shim: ctypes.CDLL | None = None


def require_replaceable() -> None:
    import torch

    if torch.version.cuda is None:
        raise Error("this PyTorch is built without CUDA", "unavailable")
    if "PyTorch" in on_cuda:
        raise Error(
            "Berth is PyTorch's CUDA allocator already, which can be set only once: "
            "berth.current('cuda') returns it"
        )
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        raise Error("Berth cannot be installed while a graph is being captured", "capture_unsupported")


def connect(allocators: CudaAllocators) -> None:
    """It does not start CUDA."""
    if _has_driver():
        try:
            shim = _load_shim()
        except (Error, OSError) as error:
            _torch_hook.connect(allocators, str(error))
        else:
            _torch_spilling.watch_cuda(allocators)
            _native.serve_cuda_shim(allocators)
            _install(shim, serves=True)
            _send_tensors_with_a_reader()
    note_in_use(on_cuda, "PyTorch", allocators)


def pool_name(pool: Any, device: object = None) -> str:
    """The name of Berth's pool behind a `CUDAGraph`, a `MemPool` or the id of either, for `sleep` and `wake`.

    `device` is by default the current one. The name holds for as long as the graph or the `MemPool` lives.
    """
    import torch

    if isinstance(pool, torch.cuda.CUDAGraph):
        pool = pool.pool()
    first, second = pool.id if isinstance(pool, torch.cuda.MemPool) else pool
    index = torch.cuda._get_device_index(device, optional=True)
    name = None
    if _shim is not None:
        find = _shim.berth_cuda_shim_pool_name
        find.restype = ctypes.c_char_p
        name = find(index, ctypes.c_uint64(first), ctypes.c_uint64(second))
    if name is None:
        raise Error(
            f"Berth does not serve the pool {(first, second)} on cuda:{index}: it is gone, or PyTorch's own "
            "allocator has it, or `device` must name another device",
            "invalid_argument",
        )
    return str(name.decode())


def _has_driver() -> bool:
    """Without one CUDA cannot start, and no shim need be compiled."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def _load_shim() -> ctypes.CDLL:
    import torch

    version = tuple(int(number) for number in torch.__version__.split(".")[:2])
    if not OLDEST <= version <= NEWEST:
        raise Error(
            "its own allocator is written for PyTorch {}.{} to {}.{}, ".format(*OLDEST, *NEWEST)
            + f"and this is {torch.__version__}"
        )
    return _torch_shim.load_for_cuda()


def _install(shim: ctypes.CDLL, serves: bool) -> None:
    global _shim
    shim.berth_cuda_shim_install(ctypes.c_void_p(_native.cuda_shim_calls), ctypes.c_bool(serves))
    _shim = shim


def _send_tensors_with_a_reader() -> None:
    """PyTorch's own allocator cannot open Berth's pages, and a spawned process may have no other."""
    import torch
    from torch.multiprocessing.reductions import reduce_tensor

    def reduce(tensor: Any) -> Any:
        rebuild, arguments = reduce_tensor(tensor)
        return (functools.partial(_rebuild, rebuild) if tensor.is_cuda else rebuild), arguments

    for kind in (torch.Tensor, torch.nn.Parameter):
        ForkingPickler.register(kind, reduce)


def _rebuild(rebuild: Callable[..., Any], *arguments: Any) -> Any:
    if _shim is None:
        _install(_load_shim(), serves=False)
    return rebuild(*arguments)
