"""Puts Berth under NumPy's arrays, in every thread."""

import importlib

from berth import _native
from berth._errors import Error
from berth._hooks import host_allocator, note_in_use, on_host, require_in_use
from berth._native import Allocator

__all__ = ["install", "uninstall"]


def install(policy: str | Allocator = "paged") -> Allocator:
    """Makes new arrays come from a policy on the host, or from an allocator, and returns that allocator.

    Arrays that exist already stay as they are.
    """
    import numpy

    allocator = host_allocator(policy)
    _set_allocator(allocator)
    try:
        probe = numpy.empty(1, numpy.uint8)
        require_in_use(allocator, probe.ctypes.data, "NumPy")
    except BaseException:
        uninstall()
        raise
    return allocator


def uninstall() -> None:
    """Makes new arrays come from NumPy's own allocator again. Berth's arrays stay good."""
    _set_allocator(None)


def _set_allocator(allocator: Allocator | None) -> None:
    import numpy

    version = tuple(int(part) for part in numpy.__version__.split(".")[:2])
    if version < (1, 22):
        raise Error(f"NumPy takes an allocator from version 1.22 on, and this is {numpy.__version__}")
    core = importlib.import_module("numpy._core.multiarray" if version >= (2, 0) else "numpy.core.multiarray")
    _native.set_numpy_allocator(core._ARRAY_API, getattr(core, "_get_madvise_hugepage", None), allocator)
    note_in_use(on_host, "NumPy", allocator)
