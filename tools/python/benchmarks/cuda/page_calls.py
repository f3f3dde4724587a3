"""Times the driver's calls for pages on CUDA device 0, for pieces of several sizes."""

import ctypes
import statistics
import time
from collections import defaultdict
from ctypes import byref, c_int, c_size_t, c_ulonglong, c_void_p

MIB = 1 << 20
TOTAL_BYTES = 512 * MIB
ROUNDS = 5
CALLS = ("cuMemCreate", "cuMemMap", "cuMemSetAccess", "cuMemUnmap", "cuMemRelease", "cuMemGetInfo_v2")
PINNED = AS_DESCRIPTOR = ON_DEVICE = 1
READ_WRITE = 3
NO_FLAGS = c_ulonglong(0)


class Driver:
    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")
        self.seconds: dict[str, list[float]] = defaultdict(list)

    def call(self, name: str, *arguments: object) -> None:
        function = getattr(self.library, name)
        start = time.perf_counter()
        result = function(*arguments)
        self.seconds[name].append(time.perf_counter() - start)
        if result != 0:
            raise RuntimeError(f"{name} failed with {result}")


def map_and_unmap(driver: Driver, base: int, piece: int) -> None:
    properties = (c_int * 8)(PINNED, AS_DESCRIPTOR, ON_DEVICE, 0)  # A CUmemAllocationProp.
    access = (c_int * 3)(ON_DEVICE, 0, READ_WRITE)  # A CUmemAccessDesc.
    size = c_size_t(piece)
    pieces = [(c_ulonglong(address), c_ulonglong()) for address in range(base, base + TOTAL_BYTES, piece)]
    for address, handle in pieces:
        driver.call("cuMemGetInfo_v2", byref(c_size_t()), byref(c_size_t()))
        driver.call("cuMemCreate", byref(handle), size, properties, NO_FLAGS)
        driver.call("cuMemMap", address, size, c_size_t(0), handle, NO_FLAGS)
        driver.call("cuMemSetAccess", address, size, access, c_size_t(1))
    for address, handle in pieces:
        driver.call("cuMemUnmap", address, size)
        driver.call("cuMemRelease", handle)


def main() -> None:
    driver = Driver()
    context, base, name = c_void_p(), c_ulonglong(), ctypes.create_string_buffer(256)
    driver.call("cuInit", 0)
    driver.call("cuDeviceGetName", name, len(name), 0)
    driver.call("cuDevicePrimaryCtxRetain", byref(context), 0)
    driver.call("cuCtxSetCurrent", context)
    driver.call("cuMemAddressReserve", byref(base), c_size_t(TOTAL_BYTES), c_size_t(0), NO_FLAGS, NO_FLAGS)
    print(f"{name.value.decode()}. Median microseconds for each call.")
    print("   piece", *(f"{call:>16}" for call in CALLS))
    for mebibytes in (2, 16, 32, 128):
        driver.seconds.clear()
        for _ in range(ROUNDS):
            map_and_unmap(driver, base.value, mebibytes * MIB)
        print(
            f"{mebibytes:4} MiB",
            *(f"{statistics.median(driver.seconds[call]) * 1e6:16.1f}" for call in CALLS),
        )


if __name__ == "__main__":
    main()
