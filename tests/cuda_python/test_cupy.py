"""CuPy's arrays under Berth."""

import ctypes
import gc

import numpy
import pytest
import stand_in
from forked import run_forked
from marks import with_a_device, with_cupy, with_two_devices

import berth

pytestmark = [with_a_device, with_cupy]

MIB = 1 << 20


def streams_and_errors():
    import cupy

    memory = berth.cupy.install("paged:capacity=256MiB")
    addresses = set()
    for stream in (cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream.ptds):
        with stream:
            values = numpy.arange(MIB) + stream.ptr
            odd, array = cupy.empty(1, "uint8"), cupy.asarray(values)
            assert memory.owns(array.data.ptr)
            assert (odd.data.ptr % 512, cupy.empty(1, "uint8").data.ptr % 512) == (0, 0)
            assert (array.get() == values).all()
            addresses.add(array.data.ptr)
            del odd, array
    assert (len(addresses), memory.stats().host_waits) == (3, 0)
    assert cupy.empty(0).size == 0
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(1 << 30)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.empty(1)
        driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(stream.ptr)
        assert driver.cuStreamBeginCapture_v2(handle, 0) == 0
        with pytest.raises(berth.Error, match="captur"):
            cupy.empty(1)
        assert driver.cuStreamEndCapture(handle, ctypes.byref(ctypes.c_void_p())) == 0
    assert (memory.stats().live_bytes, memory.stats().misuses) == (0, 0)
    berth.cupy.uninstall()
    assert not memory.owns(cupy.empty(1).data.ptr)


def a_graph_is_captured_in_a_named_pool():
    import cupy

    memory = berth.cupy.install()
    source = cupy.empty(3 * MIB, "uint8")
    with cupy.cuda.Stream(non_blocking=True) as stream:

        def copy_of(array):
            copy = cupy.empty_like(array)
            copy.data.copy_from_device_async(array.data, array.nbytes, stream)
            return copy

        with memory.pool("graph"):
            stream.begin_capture()
            result = copy_of(copy_of(copy_of(source)))
            graph = stream.end_capture()
        memory.trim()
        memory.sleep()
        memory.wake()
        with memory.pool("graph"):
            other = cupy.asarray(numpy.full(3 * MIB, 9, "uint8"))
        source.set(numpy.full(3 * MIB, 1, "uint8"))
        graph.launch(stream)
        assert ((result.get() == 1).all(), (other.get() == 9).all()) == (True, True)
    assert memory.pool_stats("graph").keeps_pages


def a_cycle_with_its_stream_is_collected_before_memory_runs_out():
    import cupy

    if stand_in.is_active():
        stand_in.set_reuses_streams(False)
    berth.cupy.install("paged:capacity=64MiB")
    gc.disable()
    stream = cupy.cuda.Stream(non_blocking=True)
    with stream:
        cycle = [stream, cupy.empty(60 * MIB, "uint8")]
    cycle[1].data.memset_async(1, 60 * MIB, stream)
    cycle.append(cycle)
    del stream, cycle
    array = cupy.empty(60 * MIB, "uint8")
    array.data.memset(2, 60 * MIB)
    cupy.cuda.runtime.deviceSynchronize()
    assert (array.get() == 2).all()


def a_replaced_allocator_keeps_only_what_is_live():
    import cupy

    old = berth.cupy.install()
    small, large = cupy.empty(1), cupy.empty(64 * MIB, "uint8")
    cupy.empty(128 * MIB, "uint8")
    new = berth.cupy.install()
    assert old.stats().reserved_bytes == 66 * MIB
    del large
    assert (old.stats().reserved_bytes, old.owns(small.data.ptr)) == (2 * MIB, True)
    assert berth.current("cuda") is new


def each_device_has_its_allocator():
    import cupy

    with cupy.cuda.Device(1):
        memory = berth.cupy.install("caching")
        far = cupy.asarray(numpy.arange(9), blocking=True)
    near = cupy.empty_like(far)
    near.data.copy_from_device(far.data, far.nbytes)
    assert (memory.backend, memory.owns(far.data.ptr), memory.owns(near.data.ptr)) == ("cuda:1", True, False)
    assert near.get().tolist() == list(range(9))


@pytest.mark.parametrize(
    "case",
    [
        streams_and_errors,
        a_graph_is_captured_in_a_named_pool,
        a_cycle_with_its_stream_is_collected_before_memory_runs_out,
        a_replaced_allocator_keeps_only_what_is_live,
        pytest.param(each_device_has_its_allocator, marks=with_two_devices),
    ],
)
def test_under_berth(case):
    run_forked(case)
