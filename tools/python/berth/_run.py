"""`berth run`: an unchanged script, with Berth under the runtimes that it imports."""

import argparse
import atexit
import contextlib
import os
import resource
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import berth
from berth import _torch_cuda
from berth._import_watch import after_import
from berth._native import Allocator, CudaAllocators, format_size
from berth._script import run_as_main


def main(words: list[str]) -> None:
    arguments = _parse(words)
    try:
        run = _Run(_spec(arguments.policy, arguments.record), arguments.device)
    except (berth.Error, berth.OutOfMemory) as error:
        _stop(str(error))
    # First in, so that it runs after the script's own threads and exit handlers.
    atexit.register(run.print_summary)
    run_as_main(arguments.script, arguments.arguments, is_module=arguments.module)


class _Run:
    """NumPy and PyTorch share one allocator on the host, and PyTorch and CuPy one on each GPU."""

    def __init__(self, spec: str, device: str) -> None:
        self.process = os.getpid()
        self.users: dict[str, list[str]] = {"host": [], "cuda": []}
        self.host = berth.make_allocator("host", spec) if device != "cuda" else None
        self.cuda = CudaAllocators(spec) if device != "cpu" else None
        self._watch("numpy", self._hook_numpy)
        self._watch("torch", self._hook_torch)
        self._watch("cupy", self._hook_cupy)

    @staticmethod
    def _watch(name: str, hook: Callable[[], None]) -> None:
        def hook_or_stop() -> None:
            # An exception would look like a failed import, which a script may catch and go on without.
            try:
                hook()
            except (berth.Error, MemoryError) as error:
                _stop(f"cannot serve {name}: {error}")

        after_import(name, hook_or_stop)

    def _hook_numpy(self) -> None:
        if self.host is not None:
            berth.numpy.install(self.host)
            self.users["host"].append("NumPy")

    def _hook_torch(self) -> None:
        import torch

        if self.host is not None:
            berth.torch.install(self.host)
            self.users["host"].append("PyTorch")
        if self.cuda is not None and torch.version.cuda is not None:
            _torch_cuda.require_replaceable()
            _torch_cuda.connect(self.cuda)
            self.users["cuda"].append("PyTorch")

    def _hook_cupy(self) -> None:
        if self.cuda is not None:
            berth.cupy._connect(self.cuda)
            self.users["cuda"].append("CuPy")

    def print_summary(self) -> None:
        if os.getpid() != self.process:
            return
        used = [(self.host, self.users["host"])] if self.host is not None and self.users["host"] else []
        if self.cuda is not None:
            used += [(allocator, self.users["cuda"]) for allocator in self.cuda.made().values()]
        lines = [_summary_of(allocator, users) for allocator, users in used]
        resident = format_size(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
        lines = lines or ["the script used no NumPy, PyTorch or CuPy that Berth was to serve"]
        lines.append(f"the process's peak resident memory was {resident}")
        rank = f" (rank {_rank()})" if _rank() else ""
        with contextlib.suppress(OSError, ValueError):  # The script may have closed it.
            sys.stdout.flush()
        sys.stderr.write("".join(f"berth{rank}: {line}\n" for line in lines))


def _summary_of(allocator: Allocator, users: list[str]) -> str:
    stats = allocator.stats()
    ratio = (
        f" ({stats.peak_reserved_bytes / stats.peak_live_bytes:.2f}x)"
        if stats.peak_live_bytes >= 2**20
        else ""
    )
    is_on_gpu = allocator.backend != "host"
    costs = f", {stats.driver_calls:,} driver calls, {stats.host_waits:,} host waits" if is_on_gpu else ""
    return (
        f"{allocator.policy} on {allocator.backend}, under {' and '.join(users)}: "
        f"peak live {format_size(stats.peak_live_bytes)}, "
        f"peak reserved {format_size(stats.peak_reserved_bytes)}{ratio}, "
        f"remapped {format_size(stats.remapped_bytes)}, {stats.backend_calls:,} backend calls{costs}"
    )


def _parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="berth run",
        allow_abbrev=False,
        description="Runs a Python script with Berth under NumPy, PyTorch and CuPy, and sums its memory up.",
    )
    parser.add_argument("--policy", metavar="SPEC", default="paged", help="default: paged")
    parser.add_argument("--record", metavar="FILE", help="write a trace; each rank and each GPU gets its own")
    parser.add_argument(
        "--device", choices=["all", "cpu", "cuda"], default="all", help="which memory to serve"
    )
    parser.add_argument("-m", dest="module", action="store_true", help="the script is a module's name")
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script").required = False
    arguments = parser.parse_args(words)
    # argparse drops a `--` that is the script's own.
    if words[-len(arguments.arguments) - 2 :][:2] == [arguments.script, "--"]:
        arguments.arguments.insert(0, "--")
    if not arguments.module and not os.path.exists(arguments.script):
        parser.error(f"there is no script {arguments.script!r}")
    return arguments


def _rank() -> str | None:
    """This process's number among several that a launcher such as torchrun has started."""
    rank = os.environ.get("RANK", "")
    return rank if rank.isdigit() and os.environ.get("WORLD_SIZE", "1") != "1" else None


def _spec(policy: str, record: str | None) -> str:
    if record is None:
        return policy
    path = Path(record)
    if _rank() and "%p" not in record:
        path = path.with_name(f"{path.stem}.rank{_rank()}{path.suffix}")
    if "," in str(path):
        _stop(f"the name of a recording cannot have a comma: {record!r}")
    return f"{policy}{',' if ':' in policy else ':'}record={path}"


def _stop(message: str) -> NoReturn:
    print(f"berth: {message}", file=sys.stderr)
    sys.exit(2)
