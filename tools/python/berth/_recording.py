"""Records a part of a program."""

import contextlib
import functools
import html
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from berth import _native, _scratch, _torch_origins, _traces, numpy, torch
from berth._current import current
from berth._errors import Error, TraceError
from berth._hooks import on_host
from berth._import_watch import after_import

_GAP = "it has only a part of a program, and may lack the blocks from before that, such as a model's weights"


class Recording:
    """What `record` has recorded. It prints as its findings, and a notebook shows its report."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        try:
            return _traces.text_of_findings(_traces.inspect(self.path)["findings"])
        except TraceError as error:
            return str(error)

    def __repr__(self) -> str:
        return f"<berth.Recording {str(self.path)!r}>"

    def _repr_html_(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder) / "report.html"
            try:
                _traces.compare(self.path, html=report)
            except TraceError as error:
                return f"<pre>{html.escape(str(error))}</pre>"
            page = html.escape(report.read_text())
        # A frame keeps the report's styles and scripts apart from the notebook's.
        looks = 'width="100%" height="800" style="border:0"'
        return f'<iframe sandbox="allow-scripts" {looks} srcdoc="{page}"></iframe>'


@contextlib.contextmanager
def record(path: str | os.PathLike[str] | None = None, *, device: object = None) -> Iterator[Recording]:
    """Records the arrays and tensors of a `with` block, with their stacks.

    Without a `path`, the file lasts as long as the result. `device` is "cpu" or "cuda"; by default it is
    "cuda" if PyTorch has started that.
    """
    pytorch = sys.modules.get("torch")
    if device is None:
        device = "cuda" if pytorch is not None and pytorch.cuda.is_initialized() else "cpu"
    kind = str(device).partition(":")[0]
    if kind not in ("cpu", "cuda"):
        raise Error(f"the device is 'cpu' or 'cuda', not {str(device)!r}", "invalid_argument")
    recording = Recording(Path(path).absolute()) if path is not None else _temporary(kind)
    with (_on_host if kind == "cpu" else _on_cuda)(recording.path):
        yield recording


def _temporary(kind: str) -> Recording:
    folder, remove = _scratch.make_folder()
    recording = Recording(Path(folder) / ("recording.csv" if kind == "cpu" else "recording.pickle"))
    weakref.finalize(recording, remove)
    return recording


@contextlib.contextmanager
def _on_cuda(path: Path) -> Iterator[None]:
    """PyTorch's own history works under any allocator, and knows the blocks from before."""
    import torch

    if not torch.cuda.is_available():
        raise Error("PyTorch has no CUDA device to record", "unavailable")
    path.write_bytes(b"")  # So that a wrong name shows before the work.
    was_on = torch._C._cuda_isHistoryEnabled()
    if not was_on:
        torch.cuda.memory._record_memory_history(stacks="python")
    try:
        yield
    finally:
        torch.cuda.memory._dump_snapshot(str(path))
        if not was_on:
            torch.cuda.memory._record_memory_history(None)


@functools.cache
def _own_allocator() -> _native.Allocator:
    """One will do for all recordings, and none that a runtime has used can be destroyed."""
    return _native.make_allocator("host", "paged")


@contextlib.contextmanager
def _on_host(path: Path) -> Iterator[None]:
    memory = on_host.get("PyTorch") or current() or _own_allocator()
    with contextlib.ExitStack() as undo:
        if _native.recording_path(memory):
            undo.callback(_copy_running_recording, memory, path)
        else:
            _native.start_recording(memory, str(path).replace("%", "%%"), _GAP)
            undo.callback(_native.stop_recording, memory)
        still_running = [True]
        undo.callback(still_running.clear)

        def serve(name: str, runtime: Any) -> None:
            if still_running and name not in on_host:
                runtime.install(memory)
                undo.callback(runtime.uninstall)
            if still_running and runtime is torch:
                _torch_origins.watch()
                undo.callback(_torch_origins.stop_watching)

        after_import("numpy", lambda: serve("NumPy", numpy))
        after_import("torch", lambda: serve("PyTorch", torch))
        yield


def _copy_running_recording(memory: _native.Allocator, path: Path) -> None:
    """An allocator writes one recording at a time, so the result also has what came before the block."""
    with contextlib.suppress(shutil.SameFileError):
        shutil.copyfile(_native.recording_path(memory), path)
