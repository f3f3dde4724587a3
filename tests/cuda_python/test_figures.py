"""PyTorch's figures, snapshots, history and profiler."""

import pickle
import subprocess
import sys

import pytest
import torch
from marks import with_a_device, with_two_devices
from tensors import MIB, POLICIES, copy_late, empty, is_at_least, limit_to, run_under, same_as_natively
from torch import cuda
from torch.cuda import _memory_viz

pytestmark = with_a_device

# PyTorch's allocator gives these their rounded size, and no more.
SIZES = (1, 700, 5000, MIB, 2 * MIB, 12 * MIB)


def figures_of_blocks():
    names = ("allocation.", "allocated_bytes.", "requested_bytes.", "active.", "active_bytes.")
    return {key: value for key, value in cuda.memory_stats().items() if key.startswith(names)}


def blocks_are_counted_by_size_and_can_be_counted_anew():
    blocks = [empty(size) for size in SIZES]
    with cuda.stream(cuda.Stream()):
        blocks.append(empty(300))
    del blocks[::2]
    steps = [sorted(cuda.memory_stats()), figures_of_blocks()]
    cuda.reset_peak_memory_stats()
    steps.append(figures_of_blocks())
    cuda.reset_accumulated_memory_stats()
    blocks.append(empty(9))
    return [*steps, figures_of_blocks(), len(cuda.memory_summary().splitlines())]


def a_block_is_active_while_another_stream_uses_it():
    block, seen, reader = empty(12 * MIB), empty(12 * MIB), cuda.Stream()
    copy_late(seen, block, reader)
    block.record_stream(reader)
    del block
    states = sorted(block["state"] for segment in cuda.memory_snapshot() for block in segment["blocks"])
    figures = [cuda.memory_stats()[f"{name}_bytes.all.current"] for name in ("allocated", "active")]
    cuda.synchronize()
    empty(1)
    return (
        [state for state in states if state != "inactive"],
        figures,
        cuda.memory_stats()["active.all.current"],
    )


def the_figures_agree_with_the_snapshot():
    blocks = [empty(size) for size in (*SIZES, 30 * MIB, 3 * MIB + 1, 50 * MIB, 22 * MIB)]
    for _ in range(3):
        segments, stats = cuda.memory_snapshot(), cuda.memory_stats()
        for kind, pool in (("small", "small_pool"), ("large", "large_pool"), ("", "all")):
            chosen = [segment for segment in segments if kind in segment["segment_type"]]
            split = [one for one in chosen if one["active_size"] and not one["is_expandable"]]
            assert stats[f"segment.{pool}.current"] == len(chosen)
            assert stats[f"reserved_bytes.{pool}.current"] == sum(one["total_size"] for one in chosen)
            assert stats[f"inactive_split_bytes.{pool}.current"] == sum(
                one["total_size"] - one["active_size"] for one in split
            )
        assert stats["allocated_bytes.all.current"] == sum(one["allocated_size"] for one in segments)
        assert all(sum(block["size"] for block in one["blocks"]) == one["total_size"] for one in segments)
        assert (
            stats["reserved_bytes.all.allocated"] - stats["reserved_bytes.all.freed"]
            == cuda.memory_reserved()
        )
        del blocks[::2]
        cuda.empty_cache()
    assert cuda.memory_stats()["num_device_alloc"] > 0
    assert cuda.memory_stats()["num_device_free"] > 0


def shortages_are_counted_and_observed():
    seen = []
    torch._C._cuda_attach_out_of_memory_observer(lambda *arguments: seen.append(arguments))
    limit_to(64 * MIB)
    with cuda.stream(cuda.Stream()):
        empty(40 * MIB)
    kept = empty(40 * MIB)
    retries = cuda.memory_stats()["num_alloc_retries"]
    with pytest.raises(
        torch.OutOfMemoryError, match=r"^CUDA out of memory. Tried to allocate 40.00 MiB. GPU 0 has"
    ):
        empty(40 * MIB)
    [(device, size, allowed, _)] = seen
    shortages = cuda.memory_stats()["num_ooms"]
    cuda.reset_accumulated_memory_stats()
    return (
        kept.numel(),
        retries,
        device,
        size,
        round(allowed / MIB),
        shortages,
        cuda.memory_stats()["num_ooms"],
    )


def the_accelerators_functions_work():
    memory, block = torch.accelerator.memory, empty(12 * MIB)
    empty(30 * MIB)
    figures = [
        memory.memory_allocated(),
        memory.max_memory_allocated(),
        memory.memory_stats()["allocation.all.freed"],
    ]
    memory.reset_peak_memory_stats()
    memory.reset_accumulated_memory_stats()
    figures += [memory.max_memory_allocated(), memory.memory_stats()["allocation.all.freed"]]
    del block
    memory.empty_cache()
    return figures, memory.memory_reserved(), memory.get_memory_info()[1]


def allocate_in_a_function_of_ours():
    return empty(12 * MIB)


def events_of_blocks():
    trace = cuda.memory._snapshot()["device_traces"][0]
    assert [event["time_us"] for event in trace] == sorted(event["time_us"] for event in trace)
    return [
        (
            event["action"],
            event["size"],
            event["stream"] != 0,
            event["user_metadata"],
            any(
                frame["name"] == allocate_in_a_function_of_ours.__name__ for frame in event.get("frames", [])
            ),
        )
        for event in trace
        if not event["action"].startswith("segment")
    ]


def the_history_has_events_with_stacks():
    earlier = empty(100)
    cuda.memory._record_memory_history(stacks="python")
    limit_to(64 * MIB)
    with cuda.stream(cuda.Stream()):
        kept = allocate_in_a_function_of_ours()
    cuda.memory._set_memory_metadata("later")
    del earlier
    with pytest.raises(torch.OutOfMemoryError):
        empty(100 * MIB)
    if is_at_least("2.14"):
        cuda.memory._annotate_tensor(kept, "note")
    [frames] = [
        block["frames"]
        for segment in cuda.memory_snapshot()
        for block in segment["blocks"]
        if block["address"] == kept.data_ptr()
    ]
    events = events_of_blocks()
    cuda.memory._record_memory_history(None)
    empty(1)
    return events, [frame["name"] for frame in frames[:2]], events_of_blocks()


def the_history_can_be_short_or_pass_events_over():
    empty(1)
    outcomes = []
    for options in ({"max_entries": 4}, {"skip_actions": ["free_requested"]}, {"context": "state"}):
        cuda.memory._record_memory_history(stacks="python", clear_history=True, **options)
        for _ in range(2):
            allocate_in_a_function_of_ours()
        outcomes.append(events_of_blocks())
    return outcomes


def the_profiler_sees_memory():
    empty(1)
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        first = empty(700)
        empty(12 * MIB)
        del first
    events = profile.profiler.kineto_results.events()
    return [event.nbytes() for event in events if event.name() == "[memory]"]


def cudnn_tries_its_engines():
    torch.backends.cudnn.benchmark = True
    layer = torch.nn.Conv2d(3, 8, 3).cuda()
    layer(torch.ones(2, 3, 32, 32).cuda()).sum().backward()
    return list(layer.weight.grad.shape)


def raw_blocks_and_copies_on_write_work():
    address = cuda.caching_allocator_alloc(MIB, stream=cuda.Stream())
    figures = [cuda.memory_allocated()]
    cuda.caching_allocator_delete(address)
    with pytest.raises(RuntimeError, match="invalid device pointer"):
        cuda.caching_allocator_delete(address + 8)
    original = torch.arange(9).cuda()
    clone = original._lazy_clone()
    assert clone.data_ptr() != original.data_ptr()
    return figures, clone.tolist(), empty(0).data_ptr()


test_same_as_natively = same_as_natively(
    blocks_are_counted_by_size_and_can_be_counted_anew,
    a_block_is_active_while_another_stream_uses_it,
    the_figures_agree_with_the_snapshot,
    shortages_are_counted_and_observed,
    the_accelerators_functions_work,
    the_history_has_events_with_stacks,
    the_history_can_be_short_or_pass_events_over,
    the_profiler_sees_memory,
    cudnn_tries_its_engines,
    raw_blocks_and_copies_on_write_work,
)


def dump_a_snapshot(path):
    earlier = empty(3 * MIB)
    before = cuda.memory_reserved()
    cuda.memory._record_memory_history(stacks="python")
    blocks = [allocate_in_a_function_of_ours() for _ in range(4)]
    with cuda.graph(graph := cuda.CUDAGraph()):
        blocks.append(earlier.clone())
    del blocks[1:3]
    cuda.empty_cache()
    cuda.memory._dump_snapshot(path)
    return cuda.memory_stats()["requested_bytes.all.peak"], cuda.memory_reserved() - before, graph.pool()


@pytest.mark.parametrize("policy", POLICIES)
def test_pytorchs_viewer_and_berth_inspect_open_a_snapshot(policy, tmp_path):
    path = tmp_path / "snapshot.pickle"
    peak, growth, pool = run_under(policy, dump_a_snapshot, str(path))
    snapshot = pickle.loads(path.read_bytes())
    signs = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
    grown = sum(signs.get(event["action"], 0) * event["size"] for event in snapshot["device_traces"][0])
    assert grown == growth
    assert pool in {segment["segment_pool_id"] for segment in snapshot["segments"]}
    assert "total_reserved" in _memory_viz.segsum(snapshot)
    assert "12.0MiB" in _memory_viz.trace(snapshot)
    assert "<html>" in _memory_viz.trace_plot(snapshot)
    command = [sys.executable, "-m", "berth", "inspect", path]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert f"{peak / MIB:.2f} MiB" in text
    assert "tensors.py" in text


def count_on_two_devices():
    blocks = [empty(size, device) for device, size in enumerate((MIB, 12 * MIB))]
    cuda.set_per_process_memory_fraction(0.0, 1)
    with pytest.raises(torch.OutOfMemoryError, match="GPU 1"):
        empty(30 * MIB, 1)
    blocks.append(empty(30 * MIB, 0))
    return (
        [(cuda.memory_allocated(device), cuda.memory_stats(device)["num_ooms"]) for device in (0, 1)],
        sorted({segment["device"] for segment in cuda.memory_snapshot()}),
    )


test_each_device_has_its_own_figures = with_two_devices(same_as_natively(count_on_two_devices))
