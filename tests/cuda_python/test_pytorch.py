"""What PyTorch's programs ask of their allocator, under Berth."""

import ctypes

import pytest
import stand_in
import torch
from forked import run_forked
from marks import with_a_device, with_the_stand_in, with_two_devices
from tensors import MIB, copy_late, empty, filled, is_all

import berth

pytestmark = with_a_device


def figures_errors_and_handles():
    memory = berth.torch.install("paged:capacity=256MiB", "cuda")
    assert empty(0).data_ptr() == 0
    row = [filled(16 * MIB, value) for value in range(16)]
    assert torch.cuda.memory_allocated() == 256 * MIB
    with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory"):
        empty(MIB)
    del row[::2]
    remapped = memory.stats().remapped_bytes
    large = filled(128 * MIB, 99)
    assert memory.stats().remapped_bytes - remapped == 128 * MIB
    assert all(is_all(tensor, 2 * index + 1) for index, tensor in enumerate(row))

    del row, large
    torch.cuda.empty_cache()
    assert (torch.cuda.memory_reserved(), torch.cuda.max_memory_allocated()) == (0, 256 * MIB)
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == 0
    with pytest.raises(berth.Error, match="only once"):
        berth.torch.install(device="cuda")

    handle = memory.make_handle(4)
    with handle.pin() as pin:
        assert pin.__dlpack_device__() == (2, 0)
        torch.from_dlpack(pin).copy_(torch.full((4,), 7, dtype=torch.uint8))
        with pytest.raises(BufferError):
            memoryview(pin)
    assert (handle.read(), memory.stats().misuses) == (bytes([7] * 4), 0)


def test_figures_errors_and_handles():
    run_forked(figures_errors_and_handles)


def blocks_are_aligned_to_512_bytes(policy):
    berth.torch.install(policy, "cuda")
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            blocks = [empty(size) for size in (1, 100, 257, 700, 5000, 300_000, 3 * MIB + 1, 7)]
        assert [block.data_ptr() % 512 for block in blocks] == [0] * len(blocks)


def a_block_that_is_still_being_read_reaches_no_third_stream(policy):
    """As in FSDP, only the block's own stream is ordered after the reader."""
    berth.torch.install(policy, "cuda")
    own, third = torch.cuda.Stream(), torch.cuda.Stream()
    seen = empty(20 * MIB)
    with torch.cuda.stream(own):
        block = filled(20 * MIB, 1)
    copy_late(seen, block, torch.cuda.default_stream())
    del block
    with torch.cuda.stream(third):
        others = [filled(20 * MIB, 2) for _ in range(2)]
    assert is_all(seen, 1)
    assert all(is_all(other, 2) for other in others)


def a_recorded_stream_is_waited_for(policy):
    berth.torch.install(policy, "cuda")
    reader = torch.cuda.Stream()
    seen = empty(20 * MIB)
    for own in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(own):
            block = filled(20 * MIB, 1)
            copy_late(seen, block, reader)
            block[100:].record_stream(reader)
            del block
            others = [filled(20 * MIB, 2) for _ in range(2)]
        reader.synchronize()
        assert is_all(seen, 1)
        del others


@pytest.mark.parametrize(
    "case",
    [
        blocks_are_aligned_to_512_bytes,
        a_block_that_is_still_being_read_reaches_no_third_stream,
        a_recorded_stream_is_waited_for,
    ],
)
@pytest.mark.parametrize("policy", ["paged", "caching", "paged:capacity=64MiB", "arena:capacity=64MiB"])
def test_under_each_policy(case, policy):
    run_forked(case, policy)


def destroy_an_external_stream_before_its_tensor():
    if stand_in.is_active():
        stand_in.set_reuses_streams(False)
    memory = berth.torch.install("paged:capacity=64MiB", "cuda")
    source = filled(20 * MIB, 1)
    driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert driver.cuStreamCreate(ctypes.byref(handle), 1) == 0
    stream = torch.cuda.ExternalStream(handle.value)
    lent = memory.make_handle(20 * MIB)
    with torch.cuda.stream(stream), lent.pin() as pin:
        block, borrowed = empty(20 * MIB), torch.from_dlpack(pin)
    copy_late(block, source, stream)
    copy_late(borrowed, source, stream)
    assert driver.cuStreamDestroy_v2(handle) == 0
    del block, borrowed, lent
    later = filled(44 * MIB, 2)
    torch.cuda.synchronize()
    assert is_all(later, 2)


def test_a_stream_may_be_gone_before_a_free_or_the_end_of_a_dlpack_loan():
    run_forked(destroy_an_external_stream_before_its_tensor)


def use_two_devices(policy):
    berth.torch.install(policy, "cuda")
    for reader in (torch.cuda.default_stream(1), torch.cuda.Stream(1)):
        block, seen = filled(40 * MIB, 1), empty(40 * MIB, 1)
        assert is_all(block.to(1), 1)
        torch.cuda.synchronize()
        # PyTorch's own copy would order the two devices' streams.
        with torch.cuda.stream(reader):
            torch.cuda._sleep(200_000_000)
            pointers = map(ctypes.c_void_p, (seen.data_ptr(), block.data_ptr(), 40 * MIB, reader.cuda_stream))
            assert ctypes.CDLL("libcuda.so.1").cuMemcpyAsync(*pointers) == 0
        block.record_stream(reader)
        del block
        assert is_all(filled(40 * MIB, 2), 2)
        reader.synchronize()
        assert is_all(seen, 1)
        assert [torch.cuda.memory_allocated(device) for device in (0, 1)] == [0, 40 * MIB]
        del seen


@with_two_devices
@pytest.mark.parametrize("policy", ["paged", "paged:capacity=80MiB", "caching"])
def test_another_device_can_read_a_block_and_be_recorded_on_it(policy):
    run_forked(use_two_devices, policy)


def copy_between_devices(policy, can_be_peers):
    stand_in.set_can_be_peers(can_be_peers)
    berth.torch.install(policy, "cuda")
    assert is_all(filled(3 * MIB, 1).to(1).to(0), 1)


@with_the_stand_in
@pytest.mark.parametrize(("policy", "can_be_peers"), [("paged", False), ("cuda-async", True)])
def test_a_copy_needs_no_access_to_the_other_devices_memory(policy, can_be_peers):
    run_forked(copy_between_devices, policy, can_be_peers)


def count_calls_on_side_streams():
    berth.torch.install("paged", "cuda")
    empty(8 * MIB).add_(1)
    streams = [torch.cuda.Stream() for _ in range(3)]

    def calls_after_a_round():
        for stream in streams:
            with torch.cuda.stream(stream):
                empty(3 * MIB)
        return [stand_in.calls(name) for name in ("cuStreamGetId", "cuCtxPushCurrent_v2")]

    assert calls_after_a_round() == calls_after_a_round()
    assert [stand_in.calls(name) for name in ("*Synchronize", "cuStreamWaitEvent", "cuEventRecord")] == [
        0,
        0,
        0,
    ]
    torch.cuda.caching_allocator_delete(torch.cuda.caching_allocator_alloc(MIB))
    assert torch.cuda.memory_allocated() == 0


@with_the_stand_in
def test_a_side_stream_costs_no_wait_and_no_event():
    run_forked(count_calls_on_side_streams)


def run_out_of_what_others_have_left(policy):
    stand_in.hold(0, 300 * MIB)
    berth.torch.install(policy, "cuda")
    kept = filled(20 * MIB, 1)
    with torch.cuda.stream(torch.cuda.Stream()):
        empty(100 * MIB).add_(1)
    empty(100 * MIB).add_(1)
    with pytest.raises(torch.OutOfMemoryError):
        empty(720 * MIB)
    assert empty(690 * MIB).data_ptr()
    assert is_all(kept, 1)


@with_the_stand_in
@pytest.mark.parametrize("policy", ["paged", "caching"])
def test_memory_that_others_hold_is_an_error_that_the_job_survives(policy):
    run_forked(run_out_of_what_others_have_left, policy)
