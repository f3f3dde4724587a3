"""The controls of the stand-in CUDA driver, for tests and benchmarks.

All but `is_active` need the stand-in. They work before CUDA starts, and do not start it.
"""

import ctypes
import functools
from ctypes import CFUNCTYPE, c_bool, c_char_p, c_int, c_size_t, c_void_p

DEVICES = (0, 1)
MEMORY_CALLS = (
    "cudaMalloc",
    "cudaFree",
    "cuMemAlloc_v2",
    "cuMemFree_v2",
    "cuMemCreate",
    "cuMemRelease",
    "cuMemMap",
    "cuMemUnmap",
    "cuMemSetAccess",
)


class _Controls(ctypes.Structure):
    """As in tests/cuda/stand_in/controls.hpp."""

    _fields_ = (
        ("take_refusals", CFUNCTYPE(c_size_t)),
        ("calls", CFUNCTYPE(c_size_t, c_char_p)),
        ("fail", CFUNCTYPE(None, c_char_p, c_int, c_size_t)),
        ("live_objects", CFUNCTYPE(c_size_t)),
        ("used", CFUNCTYPE(c_size_t, c_int)),
        ("peak", CFUNCTYPE(c_size_t, c_int)),
        ("reset_peak", CFUNCTYPE(None, c_int)),
        ("is_idle", CFUNCTYPE(c_bool, c_int)),
        ("can_reach", CFUNCTYPE(c_bool, c_int, c_void_p)),
        ("is_rdma_capable", CFUNCTYPE(c_bool, c_void_p)),
        ("set_device_count", CFUNCTYPE(None, c_int)),
        ("set_device_bytes", CFUNCTYPE(None, c_size_t)),
        ("hold", CFUNCTYPE(None, c_int, c_size_t)),
        ("set_lag", CFUNCTYPE(None, c_size_t)),
        ("set_attribute", CFUNCTYPE(None, c_int, c_int, c_int)),
        ("set_can_be_peers", CFUNCTYPE(None, c_bool)),
        ("set_reuses_streams", CFUNCTYPE(None, c_bool)),
        ("keep_addresses_only", CFUNCTYPE(None)),
        ("restore_defaults", CFUNCTYPE(None)),
    )


@functools.cache
def _controls():
    try:
        return _Controls.in_dll(ctypes.CDLL("libcuda.so.1"), "berth_stand_in")
    except (OSError, ValueError) as error:
        raise RuntimeError("the CUDA driver is not the stand-in") from error


def _checked(device):
    if device not in DEVICES:
        raise ValueError(f"the stand-in has no device {device!r}")
    return device


def is_active():
    """Whether the driver is the stand-in."""
    try:
        _controls()
    except RuntimeError:
        return False
    return True


def take_refusals():
    """How many rules were broken since this was last asked. Any that are left fail the process at its end."""
    return _controls().take_refusals()


def calls(name=None):
    """How often the program has called a function, or any. The name is the symbol, with any `_v2`."""
    return _controls().calls(None if name is None else name.encode())


def memory_calls():
    """The calls that take, map, open or give back device memory."""
    return sum(calls(name) for name in MEMORY_CALLS)


def host_waits():
    """The calls that wait for a stream, an event or a device."""
    return calls("*Synchronize")


def fail(name, result, count=1):
    """Makes the next `count` calls of a function do nothing and return `result`."""
    _controls().fail(name.encode(), result, count)


def used(device):
    """The bytes that this process holds."""
    return _controls().used(_checked(device))


def peak(device):
    return _controls().peak(_checked(device))


def reset_peak(device):
    _controls().reset_peak(_checked(device))


def is_idle(device):
    """Whether it has finished every kernel, copy and fill."""
    return _controls().is_idle(_checked(device))


def can_reach(device, address):
    """Whether a kernel on the device may touch the address."""
    return _controls().can_reach(_checked(device), address)


def is_rdma_capable(address):
    return _controls().is_rdma_capable(address)


def set_device_count(n):
    """How many devices it says that there are, at first 2. PyTorch reads it once, as CUDA starts."""
    _controls().set_device_count(_checked(n - 1) + 1)


def set_device_bytes(n):
    """The size of each device, at first 1 GiB. PyTorch reads it once, as CUDA starts."""
    _controls().set_device_bytes(n)


def hold(device, n):
    """Sets how many bytes of a device other processes hold."""
    _controls().hold(_checked(device), n)


def set_lag(n):
    """Each stream runs at most `n` pieces of work behind the host. With None, as late as possible."""
    _controls().set_lag(c_size_t(-1 if n is None else n))


def set_attribute(device, attribute, value):
    """`attribute` is the number of a `CUdevice_attribute`."""
    _controls().set_attribute(_checked(device), attribute, value)


def set_can_be_peers(can):
    _controls().set_can_be_peers(can)


def set_reuses_streams(reuses):
    """Whether a new stream may get a dead one's handle. If not, every use of a dead stream is seen."""
    _controls().set_reuses_streams(reuses)


def keep_addresses_only():
    """Device memory that is allocated from now on has no contents, and reads as zeros."""
    _controls().keep_addresses_only()


def restore_defaults():
    """Undoes all the settings."""
    _controls().restore_defaults()
