"""A memory manager for tensor runtimes.

`berth.torch`, `berth.numpy` and `berth.cupy` put it under those libraries. Each imports its library only
when `install` is called.
"""

import os

from berth import _native, cupy, numpy, torch
from berth._current import current
from berth._errors import Error, OutOfMemory, TraceError
from berth._native import (
    Allocator,
    Handle,
    Pin,
    Placement,
    PoolScope,
    PoolStats,
    RebalanceResult,
    Request,
    Segment,
    SegmentSource,
    Stats,
    format_size,
    make_allocator,
    parse_size,
)
from berth._pins import pin_all
from berth._policy import Policy, register_policy
from berth._recording import Recording, record
from berth._traces import compare, diff, fit, inspect, plan, replay

__version__ = _native.version

__all__ = [
    "Allocator",
    "Error",
    "Handle",
    "OutOfMemory",
    "Pin",
    "Placement",
    "Policy",
    "PoolScope",
    "PoolStats",
    "RebalanceResult",
    "Recording",
    "Request",
    "Segment",
    "SegmentSource",
    "Stats",
    "TraceError",
    "compare",
    "cupy",
    "current",
    "diff",
    "fit",
    "format_size",
    "inspect",
    "load_plugin",
    "make_allocator",
    "numpy",
    "parse_size",
    "pin_all",
    "plan",
    "record",
    "register_policy",
    "replay",
    "torch",
]


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Adds the policies and backends of a shared library."""
    _native.load_plugin(os.fspath(path))
