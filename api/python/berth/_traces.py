"""The `berth` command's work on traces. Each result has the keys of that command's `--json`."""

import json
import os
from collections.abc import Iterable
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
) -> dict[str, Any]:
    """These policies, or all, side by side in `policies`; and which to use in `advice`."""
    specs = [policies] if isinstance(policies, str) else list(policies)
    return _parse(_native.compare(os.fspath(trace), _device(device), backend, specs, _size(capacity), raw))


def _device(device: Device) -> int | None:
    return _native.cpu_device if device == "cpu" else device


def _size(size: int | str | None) -> int | None:
    return _native.parse_size(size) if isinstance(size, str) else size


def _parse(text: str) -> dict[str, Any]:
    return dict(json.loads(text))
