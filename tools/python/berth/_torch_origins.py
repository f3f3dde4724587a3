"""Tells recordings of PyTorch's operators, and of its optimizers' steps and state."""

import ctypes
import sys
import weakref
from collections.abc import Callable
from typing import Any

from berth import _native, _torch_shim

_watchers = 0
_step_hook: Any = None


def watch() -> None:
    """It lasts until each call has had its `stop_watching`."""
    global _watchers, _step_hook
    if _watchers == 0:
        calls = _native.origin_calls(sys.modules["torch"].nn.Parameter)
        _torch_shim.load_for_spilling().berth_spill_watch_origins(ctypes.c_void_p(calls))
        _step_hook = sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(
            _Steps().after_step
        )
        sys.modules["torch"].UntypedStorage.clone = _clone_storage
    _watchers += 1


def stop_watching() -> None:
    global _watchers
    _watchers -= 1
    if _watchers == 0:
        _torch_shim.load_for_spilling().berth_spill_watch_origins(None)
        _step_hook.remove()
        del sys.modules["torch"].UntypedStorage.clone


def _clone_storage(storage: Any) -> Any:
    """PyTorch's own, which deepcopy calls, goes past any installed allocator on the CPU."""
    torch = sys.modules["torch"]
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        fresh = torch.empty(storage.nbytes(), dtype=torch.uint8, device=storage.device)
    return fresh.untyped_storage().copy_(storage)


class _Steps:
    """A job may have several optimizers. One of them leads, and its steps are the job's."""

    def __init__(self) -> None:
        self.leader: Callable[[], object] = lambda: None
        self.others: set[int] = set()  # That have stepped since the leader did.

    def after_step(self, optimizer: Any, _arguments: object, _options: object) -> None:
        torch = sys.modules["torch"]
        if torch.compiler.is_compiling():
            return
        values = [value for state in optimizer.state.values() for value in _values_in(state)]
        tensors = [value._cdata for value in values if isinstance(value, torch.Tensor)]
        _torch_shim.load_for_spilling().berth_spill_note_optimizer_state(
            (ctypes.c_void_p * len(tensors))(*tensors), ctypes.c_size_t(len(tensors))
        )
        if self.leader() not in (None, optimizer) and id(optimizer) not in self.others:
            self.others.add(id(optimizer))
            return
        self.leader = weakref.ref(optimizer)
        self.others.clear()
        _native.record_end_of_step()


def _values_in(state: object) -> list[object]:
    """L-BFGS keeps lists of tensors."""
    values = state.values() if isinstance(state, dict) else [state]
    return [part for value in values for part in (value if isinstance(value, list) else [value])]
