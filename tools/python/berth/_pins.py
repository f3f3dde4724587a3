"""Pinning several Handles as one step."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from berth import _native
from berth._native import Handle, Pin


@contextmanager
def pin_all(
    *handles: Handle, readonly: Iterable[Handle] = (), stream: int | None = None
) -> Iterator[list[Pin]]:
    """Pins all of them or none, in their order. Those that are also in `readonly` are only to be read."""
    read = {id(handle) for handle in readonly}
    if not read <= {id(handle) for handle in handles}:
        raise ValueError("readonly names a Handle that is not among those to pin")
    pins = _native.pin_all(list(handles), stream, [id(handle) in read for handle in handles])
    try:
        yield pins
    finally:
        for pin in pins:
            pin.release()
