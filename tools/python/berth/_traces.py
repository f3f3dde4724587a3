"""The `berth` command's work on traces. Each result has the keys of that command's `--json`."""

import json
import math
import operator
import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from berth import _native

Path = str | os.PathLike[str]
Device = int | Literal["cpu"] | None


def inspect(
    trace: Path, *, capacity: int | str | None = None, policy: str = "", device: Device = None
) -> dict[str, Any]:
    """What is in a trace; and in `out_of_memory`, why it failed or would fail in `capacity`."""
    return _parse(_native.inspect(os.fspath(trace), _device(device), policy, _size(capacity)))


def replay(
    trace: Path,
    policy: str,
    *,
    backend: str = "sim",
    capacity: int | str | None = None,
    raw: bool = False,
    verify: bool = False,
    device: Device = None,
) -> dict[str, Any]:
    """One run. Blocks that do not fit are counted in `failed_allocations`."""
    return _parse(
        _native.replay(os.fspath(trace), _device(device), backend, policy, _size(capacity), raw, verify)
    )


def fit(
    trace: Path, policy: str, *, backend: str = "sim", raw: bool = False, device: Device = None
) -> dict[str, Any]:
    """The least capacity from which the trace reliably completes, as `least_capacity_bytes`."""
    return _parse(_native.fit(os.fspath(trace), _device(device), backend, policy, raw))


def compare(
    trace: Path,
    policies: Iterable[str] = (),
    *,
    backend: str = "sim",
    capacity: int | str | None = None,
    raw: bool = False,
    device: Device = None,
    policy: str | Iterable[str] | None = None,
    html: Path | None = None,
) -> dict[str, Any]:
    """These policies, or all, side by side in `policies`; and which to use in `advice`.

    `policy` is the command's name for `policies`. `html` also writes the report.
    """
    specs = [
        spec for given in (policies, policy or ()) for spec in ([given] if isinstance(given, str) else given)
    ]
    report = _other_file(trace, html, "html")
    return _parse(
        _native.compare(os.fspath(trace), _device(device), backend, specs, _size(capacity), raw, report)
    )


def diff(
    old: Path, new: Path, *, max_growth: int | str | None = None, device: Device = None
) -> dict[str, Any]:
    """What grew, in `by_call_site`. With `max_growth`, such as "5%" or "64MiB", `passed` is the verdict."""
    limit = "" if max_growth is None else str(max_growth)
    return _parse(_native.diff(os.fspath(old), os.fspath(new), _device(device), limit))


def text_of_findings(findings: Iterable[dict[str, Any]]) -> str:
    return "\n".join(
        line for one in findings for line in (one["title"], *(f"  {part}" for part in one["lines"]))
    )


def plan(
    source: Path | Iterable[Sequence[int]],
    *,
    capacity: int | str | None = None,
    time_limit: float | None = None,
    alignment: int | None = None,
    output: Path | None = None,
    device: Device = None,
) -> dict[str, Any]:
    """Solves `offsets` for a file, or for buffers as (lower, upper, size) or (lower, upper, size, alignment).

    `output` writes a file's plan, for the policy `planned:plan=FILE`.
    """
    if alignment is not None and not 0 < alignment < 2**64:
        raise ValueError(f"alignment is {alignment}, and must be from 1 to 2**64 - 1")
    if not isinstance(source, str | os.PathLike):
        if output is not None:
            raise ValueError(
                "output needs a file as the source; for buffers, use the offsets that are returned"
            )
        buffers = [_buffer(row, alignment or 1) for row in source]
        return _parse(_native.plan_buffers(buffers, _size(capacity), time_limit))
    target = _other_file(source, output, "output")
    return _parse(
        _native.plan_file(os.fspath(source), _device(device), alignment, _size(capacity), time_limit, target)
    )


def _other_file(source: Path, target: Path | None, keyword: str) -> str:
    if target is None:
        return ""
    if os.path.exists(target) and os.path.exists(source) and os.path.samefile(source, target):
        raise ValueError(f"{keyword} is the source too; write to another file")
    return os.fspath(target)


def _buffer(row: Sequence[int], least_alignment: int) -> tuple[int, int, int, int]:
    values = [operator.index(value) for value in row]
    if len(values) not in (3, 4) or not all(0 <= value < 2**64 for value in values):
        raise ValueError(f"{row!r} is not (lower, upper, size[, alignment]), each from 0 to 2**64 - 1")
    lower, upper, size, alignment = [*values, 1][:4]
    return lower, upper, size, math.lcm(alignment, least_alignment)


def _device(device: Device) -> int | None:
    return _native.cpu_device if device == "cpu" else device


def _size(size: int | str | None) -> int | None:
    if isinstance(size, int) and not 0 <= size < 2**64:
        raise ValueError(f"{size} is not a size in bytes, from 0 to 2**64 - 1")
    return _native.parse_size(size) if isinstance(size, str) else size


def _parse(text: str) -> dict[str, Any]:
    return dict(json.loads(text))
