"""Lets PyTorch's tensors spill, and tells a recording which of them could."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from berth import _native, _torch_origins, _torch_shim
from berth._errors import Error
from berth._import_watch import after_import

Module = TypeVar("Module")

# As berth_torch_result.
_DONE, _PASS, _OUT_OF_MEMORY = range(3)
_address = ctypes.c_void_p


@functools.cache
def _shim() -> ctypes.CDLL:
    shim = _torch_shim.load_for_spilling()
    shim.berth_spill_failure.restype = ctypes.c_char_p
    shim.berth_spill_start(_address(_native.spill_shim_calls))
    return shim


def _has_acted(result: int) -> bool:
    """Raises the shim's failure, if there was one."""
    if result <= _PASS:
        return result == _DONE
    torch = sys.modules["torch"]
    kind = torch.OutOfMemoryError if result == _OUT_OF_MEMORY else RuntimeError
    raise kind(_shim().berth_spill_failure().decode(errors="replace"))


def _can_watch(spec: str) -> bool:
    """A recording can do without."""
    spills, records = _native.wants_tensors(spec)
    try:
        is_loaded = (spills or records) and _shim() is not None
    except (Error, OSError) as error:
        if spills:
            raise
        print(f"berth: the recording will have no stacks or uses of tensors: {error}", file=sys.stderr)
        return False
    if records:
        _torch_origins.watch()
    return is_loaded


def watch_host(allocator: _native.Allocator) -> None:
    if not _can_watch(allocator.policy):
        return
    if _native.watch_host_tensors(allocator):
        _hook_operators()
        _hook_what_passes_them_by()
    else:
        _hook_saved_tensors()


def watch_cuda(allocators: _native.CudaAllocators) -> None:
    if _can_watch(allocators.policy):
        _native.watch_cuda_tensors(allocators)
        _native.note_cuda_origins(allocators)
        _hook_saved_tensors()


def spill_weights(module: Module, device: object = None) -> Module:
    """Lets a module's parameters spill on a GPU, with their gradients and an optimizer's state for them.

    With a `device` it moves the module there, one parameter at a time, so the module may be larger than the
    capacity. From here on only PyTorch's own operators can reach those tensors. It returns the module.
    """
    import torch

    can_spill = _shim.cache_info().currsize != 0
    if can_spill:
        _hook_operators()
        _hook_loaded_optimizer_state()
    whole: Any = module
    # cuDNN wants their weights side by side, at addresses of its own choice.
    recurrent = [part for part in whole.modules() if isinstance(part, torch.nn.RNNBase)]
    staying = {id(parameter) for part in recurrent for parameter in part.parameters()}

    def move(tensor: Any) -> Any:
        moved = tensor if device is None else tensor.to(device)
        if can_spill and isinstance(tensor, torch.nn.Parameter) and id(tensor) not in staying:
            _name(moved)
        return moved

    for parameter in whole._apply(move).parameters():
        if can_spill and parameter.requires_grad:
            parameter.register_post_accumulate_grad_hook(_name_gradient)
    return module


def _name(tensor: Any) -> None:
    _has_acted(_shim().berth_spill_name(_address(tensor._cdata)))


def _name_gradient(parameter: Any) -> None:
    if parameter.grad is not None:
        _name(parameter.grad)


@functools.cache
def _hook_loaded_optimizer_state() -> None:
    """`load_state_dict` copies all of it to the parameters' device, by way of this function."""
    optimizer = sys.modules["torch"].optim.Optimizer
    move = optimizer._process_value_according_to_param_policy

    def move_and_name(parameter: Any, *arguments: Any, **options: Any) -> Any:
        moved = move(parameter, *arguments, **options)
        if _has_acted(_shim().berth_spill_is_named(_address(parameter._cdata))):
            _name(moved)
        return moved

    optimizer._process_value_according_to_param_policy = staticmethod(move_and_name)


def _hook_operators() -> None:
    _has_acted(_shim().berth_spill_hook_operators())


@functools.cache
def _hook_what_passes_them_by() -> None:
    import torch

    torch.UntypedStorage.from_file = staticmethod(
        functools.partial(_map_file, torch.UntypedStorage.from_file)
    )
    after_import("torch._inductor.codecache", _hook_compiled_kernels)


def _map_file(pytorchs_own: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Both safetensors and `torch.load` map weights so. In a block they count towards the capacity."""
    mapped = pytorchs_own(*arguments, **options)
    given = dict(zip(("filename", "shared"), arguments, strict=False)) | options
    if given.get("shared"):
        return mapped
    storage = type(mapped)()
    path, size = os.fsencode(given["filename"]), ctypes.c_size_t(mapped.nbytes())
    return (
        storage if _has_acted(_shim().berth_spill_map_file(_address(storage._cdata), path, size)) else mapped
    )


def _hook_compiled_kernels() -> None:
    cache = sys.modules["torch._inductor.codecache"].CppPythonBindingsCodeCache
    load = cache.load_pybinding_async.__func__

    def load_hooked(cls: type, argtypes: Sequence[str], *arguments: Any, **options: Any) -> Callable[[], Any]:
        future: Callable[[], Any] = load(cls, argtypes, *arguments, **options)
        return (lambda: _as_an_operator(future(), argtypes)) if cls is cache else future

    cache.load_pybinding_async = classmethod(load_hooked)


def _as_an_operator(kernel: Callable[..., Any], argtypes: Sequence[str]) -> Callable[..., Any]:
    places = [place for place, kind in enumerate(argtypes) if kind.endswith("*")]
    writes = bytes(not argtypes[place].startswith("const") for place in places)
    array, shim = _address * len(places), _shim()

    def run(*arguments: Any) -> Any:
        running, tensors = _address(), array(*[arguments[place]._cdata for place in places])
        _has_acted(
            shim.berth_spill_begin_kernel(
                ctypes.byref(running), tensors, writes, ctypes.c_size_t(len(places))
            )
        )
        try:
            return kernel(*arguments)
        finally:
            _has_acted(shim.berth_spill_end_kernel(running))

    return run


class _Saved:
    """A tensor that autograd has saved."""

    __slots__ = ("release", "tensor", "version")

    def __init__(self, tensor: Any) -> None:
        self.release: Callable[[], int] | None = None
        # An operator's result would hold the very node that holds this.
        self.tensor = tensor if isinstance(tensor, sys.modules["torch"].nn.Parameter) else tensor.detach()
        self.version = tensor._version
        address = _address(self.tensor._cdata)
        if self.tensor is not tensor and _has_acted(_shim().berth_spill_save(address)):
            self.release = functools.partial(_shim().berth_spill_release, address)

    def __del__(self) -> None:
        if self.release is not None:
            self.release()

    def unpack(self) -> Any:
        tensor = self.tensor
        # Autograd leaves this check to whoever hooks its tensors.
        if tensor._version != self.version:
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an inplace "
                f"operation: [{tensor.type()} {list(tensor.shape)}] is at version {tensor._version}; "
                f"expected version {self.version} instead."
            )
        if self.release is not None:
            tensor = tensor.detach()
            _has_acted(_shim().berth_spill_unpack(_address(tensor._cdata)))
        return tensor


@functools.cache
def _hook_saved_tensors() -> None:
    """The hooks are at the bottom of each thread's stack, so the program's own come first."""
    autograd = sys.modules["torch"]._C._autograd
    push = functools.partial(autograd._push_saved_tensors_default_hooks, _Saved, _Saved.unpack)
    disable = autograd._saved_tensors_hooks_disable
    thread: Any = threading.Thread
    run_thread = thread._bootstrap_inner

    def disable_over_own(message: str, fail_if_non_empty: bool = True) -> None:
        # `torch.func` refuses to run under the program's hooks. These it may simply pass over.
        top = autograd._top_saved_tensors_default_hooks(True)
        disable(message, fail_if_non_empty and top is not None and top[0] is not _Saved)

    def run_thread_hooked(self: threading.Thread) -> None:
        push()
        try:
            run_thread(self)
        finally:
            autograd._pop_saved_tensors_default_hooks()

    after_import("torch._dynamo", _hide_hooks_from_the_compiler)
    push()
    autograd._saved_tensors_hooks_disable = disable_over_own
    thread._bootstrap_inner = run_thread_hooked


def _hide_hooks_from_the_compiler() -> None:
    """It would try to compile them wherever an operator runs between two of its graphs."""
    for hook in (_Saved.__init__, _Saved.unpack, _name, _name_gradient):
        sys.modules["torch._dynamo.eval_frame"].skip_code(hook.__code__)
