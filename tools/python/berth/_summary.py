"""What `berth run` says at the end, of all the processes of the job."""

import itertools
from typing import Any

from berth import _native
from berth._native import format_size
from berth._serving import RUNTIMES

Figures = dict[str, Any]

_PEAKS = ("peak_live_bytes", "peak_reserved_bytes")
_SUMS = (
    "remapped_bytes",
    "backend_calls",
    "driver_calls",
    "host_waits",
    "spilled_bytes",
    "restored_bytes",
    "spill_wait_seconds",
    "missed_uses",
)


def gather(policy: str) -> Figures:
    """It has the keys of `--json`."""
    _native.write_job_row()
    processes = _native.read_job_rows()
    ends = [process.pop("ended_before") or len(processes) for process in processes]
    for process in processes:
        bits = process.pop("runtimes")
        for allocator in process["allocators"]:
            kind = allocator["backend"].partition(":")[0]
            allocator["runtimes"] = [
                name for bit, (where, name) in enumerate(RUNTIMES) if where == kind and bits >> bit & 1
            ]
        process["allocators"] = [allocator for allocator in process["allocators"] if allocator["runtimes"]]
    backends = {allocator["backend"] for process in processes for allocator in process["allocators"]}
    return {
        "policy": policy,
        "allocators": [
            _total(backend, processes, ends)
            for backend in sorted(backends, key=lambda name: (len(name), name))
        ],
        "peak_resident_bytes": max(process["peak_resident_bytes"] for process in processes),
        "unserved_resident_bytes": max(process["unserved_resident_bytes"] for process in processes),
        "processes": processes,
    }


def _total(backend: str, processes: list[Figures], ends: list[int]) -> Figures:
    """A peak is the largest sum of the peaks of processes that ran at the same time."""
    parts = {
        row: allocator
        for row, process in enumerate(processes)
        for allocator in process["allocators"]
        if allocator["backend"] == backend
    }
    runtimes = {name for part in parts.values() for name in part["runtimes"]}
    total: Figures = {"backend": backend, "runtimes": sorted(runtimes), "processes": len(parts)}
    for key in _PEAKS:
        changes = [0] * (len(processes) + 1)
        for row, part in parts.items():
            changes[row] += part[key]
            changes[ends[row]] -= part[key]
        total[key] = max(itertools.accumulate(changes))
    return total | {key: sum(part[key] for part in parts.values()) for key in _SUMS}


def as_lines(summary: Figures) -> list[str]:
    lines = [
        line
        for total in summary["allocators"]
        for line in (_line_for(summary["policy"], total), *_lines_on_spills(total))
    ]
    lines = lines or ["the script used no NumPy, PyTorch or CuPy that Berth was to serve"]
    resident = format_size(summary["peak_resident_bytes"])
    unserved = format_size(summary["unserved_resident_bytes"])
    if (count := len(summary["processes"])) == 1:
        whose, where = "the process's peak resident memory", ""
    else:
        whose, where = f"the largest peak resident memory of the {count:,} processes", " in one of them"
    examples = "such as code, objects and mapped files"
    lines.append(f"{whose} was {resident}; Berth did not serve {unserved}{where}, {examples}")
    if count == _native.most_job_rows:
        lines.append(f"only the first {_native.most_job_rows:,} processes were counted")
    return lines


def _lines_on_spills(total: Figures) -> list[str]:
    lines = []
    if total["spilled_bytes"] or total["restored_bytes"]:
        lines.append(
            f"{total['backend']} spilled {format_size(total['spilled_bytes'])} and restored "
            f"{format_size(total['restored_bytes'])}, "
            f"and the script waited {total['spill_wait_seconds']:.2f} s for that"
        )
    if missed := total["missed_uses"]:
        lines.append(
            "spilled pages were used past PyTorch's operators "
            f"{'once' if missed == 1 else f'{missed:,} times'}; "
            "such a use reads the disk with no checksum, as swap does"
        )
    return lines


def _line_for(policy: str, total: Figures) -> str:
    live, reserved = (total[key] for key in _PEAKS)
    ratio = f" ({reserved / live:.2f}x)" if live >= 2**20 else ""
    is_on_gpu = total["backend"] != "host"
    costs = (
        f", {total['driver_calls']:,} driver calls, {total['host_waits']:,} host waits" if is_on_gpu else ""
    )
    return (
        f"{policy} on {total['backend']}, under {' and '.join(total['runtimes'])}: "
        f"peak live {format_size(live)}, peak reserved {format_size(reserved)}{ratio}, "
        f"remapped {format_size(total['remapped_bytes'])}, {total['backend_calls']:,} backend calls{costs}"
    )
