"""Puts Berth under the runtimes of one process of `berth run`, and passes that on to its children."""

import atexit
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, NoReturn

from berth import _limits, _native, _torch_cuda, cupy, numpy, torch
from berth._errors import Error
from berth._import_watch import after_import

VARIABLE = "BERTH_RUN"
# A runtime's place here is its bit in the job's table.
RUNTIMES = [("host", "NumPy"), ("host", "PyTorch"), ("cuda", "PyTorch"), ("cuda", "CuPy")]


class Settings(NamedTuple):
    policy: str
    record: str | None
    backend: str
    device: str
    table: tuple[str, int]

    def spec(self) -> str:
        if self.record is None:
            return self.policy
        return f"{self.policy}{',' if ':' in self.policy else ':'}record={self.record}"


class Serving:
    """NumPy and PyTorch share one allocator on the host, and PyTorch and CuPy one on each GPU."""

    def __init__(self, settings: Settings) -> None:
        spec, device = settings.spec(), settings.device
        self.host = _native.make_allocator_for_tensors(settings.backend, spec) if device != "cuda" else None
        self.cuda = _native.CudaAllocators(spec, counts_for_job=True) if device != "cpu" else None
        self.has_served_host = self.has_served_cuda = False
        _native.join_job(settings.table)
        if self.host is not None:
            _native.count_host_for_job(self.host)

    def watch_imports(self) -> None:
        _limits.watch()  # Before the script takes the functions out of their module.
        self._watch("numpy", self._hook_numpy)
        self._watch("torch", self._hook_torch)
        self._watch("cupy", self._hook_cupy)

    @staticmethod
    def _watch(name: str, hook: Callable[[], None]) -> None:
        def hook_or_stop() -> None:
            # An exception would look like a failed import, which a script may catch and go on without.
            try:
                hook()
            except (Error, MemoryError) as error:
                stop(f"cannot serve {name}: {error}")

        after_import(name, hook_or_stop)

    def _note(self, kind: str, runtime: str) -> None:
        _native.add_job_runtimes(1 << RUNTIMES.index((kind, runtime)))
        self.has_served_host |= kind == "host"
        self.has_served_cuda |= kind == "cuda"

    def _hook_numpy(self) -> None:
        if self.host is not None:
            self._note("host", "NumPy")
            numpy.install(self.host)

    def _hook_torch(self) -> None:
        if self.host is not None:
            self._note("host", "PyTorch")
            torch.install(self.host)
        if self.cuda is not None and sys.modules["torch"].version.cuda is not None:
            self._note("cuda", "PyTorch")
            _torch_cuda.require_replaceable()
            _torch_cuda.connect(self.cuda)

    def _hook_cupy(self) -> None:
        if self.cuda is not None:
            self._note("cuda", "CuPy")
            cupy._connect(self.cuda)


_serving: Serving | None = None


def start(settings: Settings) -> None:
    global _serving
    _serving = Serving(settings)
    _serving.watch_imports()


def offer_to_children(settings: Settings) -> None:
    """A Python that inherits this environment finds `_boot/sitecustomize.py`, which calls `join_job`."""
    record = settings.record
    if record is not None:
        whole = os.path.join(os.getcwd().replace("%", "%%"), record)
        record = record if "," in whole else whole  # A spec cannot hold a comma.
        record = record if "%p" in record else _native.with_tag(record, "%p")
    os.environ[VARIABLE] = json.dumps(settings._replace(record=record))
    folders = [str(Path(__file__).parent / "_boot"), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, dict.fromkeys(folders)))


def join_job() -> Serving | None:
    """This process's part in a `berth run`, or None if it has none."""
    if _serving is None and VARIABLE in os.environ:
        try:
            start(Settings(*json.loads(os.environ[VARIABLE])))
        except (Error, MemoryError) as error:
            stop(str(error))
        atexit.register(_native.write_job_row)
    return _serving


def stop(message: str) -> NoReturn:
    print(f"berth: {message}", file=sys.stderr)
    sys.exit(2)
