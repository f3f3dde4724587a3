"""CUDA graphs and MemPool. Their work is copies, which the stand-in runs too."""

import ctypes
import functools
import gc
import os
import subprocess
import threading

import pytest
import stand_in
import torch
from forked import run_forked
from marks import with_a_device, with_the_stand_in
from tensors import MIB, empty, filled, is_all, limit_to, refill, run_under, same_as_natively, under_berth
from torch import cuda

import berth

pytestmark = with_a_device


def capture_a_chain(source, pool=None, **options):
    """The graph copies `source` to its result through a block that is freed in the capture."""
    graph = cuda.CUDAGraph()
    with cuda.graph(graph, pool=pool, **options):
        between = source.clone()
        freed_at, result = between.data_ptr(), between.clone()
        del between
    return graph, result, freed_at


def replays_rightly(graph, source, result, value):
    refill(source, value)
    graph.replay()
    return is_all(result, value)


def a_replay_is_right_after_other_allocations_and_empty_cache():
    for size in (1000, 5 * MIB):
        source = empty(size)
        graph, result, _ = capture_a_chain(source)
        for value in (1, 2):
            others = []
            for stream in (cuda.default_stream(), cuda.graph.default_capture_stream):
                with cuda.stream(stream):
                    others += [filled(size, 9) for _ in range(4)]
            assert replays_rightly(graph, source, result, value)
            assert all(is_all(other, 9) for other in others)
            del others
            cuda.empty_cache()


def a_pool_outlasts_its_graph_as_long_as_its_tensors():
    source = filled(30 * MIB, 3)
    before = cuda.memory_reserved()
    graph, result, _ = capture_a_chain(source)
    graph.replay()
    del graph
    cuda.empty_cache()
    assert is_all(result, 3)
    assert cuda.memory_reserved() < before + 60 * MIB
    del result
    cuda.empty_cache()
    assert cuda.memory_reserved() == before


def graphs_share_a_pool():
    source, pool = empty(8 * MIB), cuda.graph_pool_handle()
    first, first_result, freed_at = capture_a_chain(source, pool)
    second, second_result, reused_at = capture_a_chain(source, first.pool())
    assert reused_at == freed_at
    assert replays_rightly(first, source, first_result, 1)
    del first
    cuda.empty_cache()
    assert replays_rightly(second, source, second_result, 2)
    assert is_all(first_result, 1)
    assert capture_a_chain(source)[2] != freed_at


def a_block_that_two_streams_of_a_capture_use_is_reused_only_after_it():
    source, side, graph = empty(4 * MIB), cuda.Stream(), cuda.CUDAGraph()
    with cuda.graph(graph):
        own = cuda.current_stream()
        block = source.clone()
        address = block.data_ptr()
        side.wait_stream(own)
        with cuda.stream(side):
            result = block.clone()
        block.record_stream(side)
        del block
        assert address not in [other.data_ptr() for other in [empty(4 * MIB) for _ in range(3)]]
        own.wait_stream(side)
        result.record_stream(own)
    assert replays_rightly(graph, source, result, 5)
    assert torch._C._cuda_checkPoolLiveAllocations(0, graph.pool(), {result.data_ptr()})
    with cuda.graph(cuda.CUDAGraph(), pool=graph.pool()):
        assert address in [other.data_ptr() for other in [source.clone() for _ in range(5)]]


def blocks_from_outside_are_freed_and_recorded_in_a_capture():
    source, graph, capturing, other = empty(MIB), cuda.CUDAGraph(), cuda.Stream(), cuda.Stream()
    plain, used_before, used_within = (empty(3 * MIB) for _ in range(3))
    used_before.record_stream(capturing)
    used_before.record_stream(other)
    with cuda.graph(graph, stream=capturing):
        used_within.record_stream(capturing)
        before = cuda.memory_allocated()
        del plain, used_before, used_within
        freed = before - cuda.memory_allocated()
        result = source.clone()
    assert replays_rightly(graph, source, result, 7)
    cuda.synchronize()
    cuda.empty_cache()
    assert cuda.memory_stats()["active_bytes.all.current"] == cuda.memory_allocated()
    return freed


def another_thread_works_during_a_capture():
    source, graph, stream, seen = empty(MIB), cuda.CUDAGraph(), cuda.Stream(), []

    def work():
        with cuda.stream(stream):
            seen.extend(is_all(filled(40 * MIB, value), value) for value in range(8))

    with cuda.graph(graph, capture_error_mode="thread_local"):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        result = source.clone()
    assert seen == [True] * 8
    assert cuda.memory_reserved() < 80 * MIB
    assert replays_rightly(graph, source, result, 7)


def running_out_of_memory_leaves_the_capture_whole():
    limit_to(128 * MIB)
    source, graph = empty(MIB), cuda.CUDAGraph()
    with cuda.graph(graph):
        with pytest.raises(torch.OutOfMemoryError):
            empty(200 * MIB)
        result = source.clone()
    assert replays_rightly(graph, source, result, 7)


def a_graphs_idle_memory_serves_no_other_request_until_the_graph_is_gone():
    limit_to(128 * MIB)
    source = empty(30 * MIB)
    graph, result, _ = capture_a_chain(source)
    with pytest.raises(torch.OutOfMemoryError):
        empty(50 * MIB)
    assert replays_rightly(graph, source, result, 7)
    del graph, result
    empty(90 * MIB)


def a_checkpoint_brings_blocks_back_at_their_addresses():
    source, graph = empty(3 * MIB), cuda.CUDAGraph()
    with cuda.graph(graph):
        kept = [source[:size].clone() for size in (100, 3 * MIB, 2000, 2 * MIB)][1:]
    pool, places = graph.pool(), [(one.data_ptr(), one.numel()) for one in kept]
    state, live = torch._C._cuda_getCheckpointState(0, pool), cuda.memory_allocated()
    del kept
    with cuda.graph(cuda.CUDAGraph(), pool=pool):
        stale = source[:MIB].clone()
    storages = [torch._C._construct_storage_from_data_pointer(at, source.device, size) for at, size in places]
    torch._C._cuda_setCheckpointPoolState(
        0, state, [stale.untyped_storage()._cdata], [storage._cdata for storage in storages]
    )
    del stale
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, {at for at, _ in places})
    assert all(torch._C._has_Standard_Deleter(storage._cdata) for storage in storages)
    assert cuda.memory_allocated() == live
    del storages
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, set())


def graphed_callables_train():
    torch.manual_seed(1)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU(), torch.nn.Linear(8, 2)).cuda()
    inputs = torch.ones(4, 8).cuda().requires_grad_()
    model = cuda.make_graphed_callables(model, (inputs,))
    for _ in range(3):
        model(inputs).sum().backward()
    return None if stand_in.is_active() else inputs.grad.tolist()


def mem_pools_nest_and_keep_their_memory():
    outer, inner = cuda.MemPool(), cuda.MemPool()
    with cuda.use_mem_pool(outer):
        first = empty(30 * MIB)
        with cuda.use_mem_pool(inner):
            second = empty(40 * MIB)
            counts = [outer.use_count(), inner.use_count()]
    address = first.data_ptr()
    del first
    cuda.empty_cache()
    assert empty(30 * MIB).data_ptr() != address
    with cuda.use_mem_pool(outer):
        assert empty(30 * MIB).data_ptr() == address
    sizes = [[segment["total_size"] for segment in pool.snapshot()] for pool in (outer, inner)]
    assert {segment["segment_pool_id"] for segment in inner.snapshot()} == {inner.id}
    counts.append(inner.use_count())
    del second, outer, inner
    gc.collect()
    cuda.empty_cache()
    return counts, sizes, cuda.memory_reserved()


def a_mem_pool_may_lend_its_memory():
    limit_to(64 * MIB)
    outcomes = []
    for lends in (False, True):
        pool = cuda.MemPool(use_on_oom=lends)
        with cuda.use_mem_pool(pool):
            empty(40 * MIB)
        try:
            outcomes.append(empty(40 * MIB).numel())
        except torch.OutOfMemoryError:
            outcomes.append(None)
        del pool
    return outcomes


def a_mem_pool_may_refuse_to_split():
    pool = cuda.MemPool(no_split=True)
    with cuda.use_mem_pool(pool):
        blocks = [empty(4 * MIB) for _ in range(3)]
    return len(blocks), len(pool.snapshot()), pool.use_count(), cuda.memory_allocated()


def a_pool_takes_one_scope_at_a_time():
    pool = cuda.MemPool()
    with cuda.use_mem_pool(pool), pytest.raises(RuntimeError, match="already recording"):
        torch._C._cuda_beginAllocateCurrentThreadToPool(0, pool.id)


def a_new_pool_has_figures_of_its_own():
    peaks = []
    for size in (200 * MIB, 20 * MIB):
        with cuda.use_mem_pool(pool := cuda.MemPool()):
            empty(size)
        by_pool = cuda.memory_stats_as_nested_dict().get("reserved_bytes_by_private_pools", {})
        peaks += [figures["all"]["peak"] for key, figures in by_pool.items() if key == pool.id]
        del pool
    return peaks


test_same_as_natively = same_as_natively(
    a_pool_takes_one_scope_at_a_time,
    a_new_pool_has_figures_of_its_own,
    a_replay_is_right_after_other_allocations_and_empty_cache,
    a_pool_outlasts_its_graph_as_long_as_its_tensors,
    graphs_share_a_pool,
    a_block_that_two_streams_of_a_capture_use_is_reused_only_after_it,
    blocks_from_outside_are_freed_and_recorded_in_a_capture,
    another_thread_works_during_a_capture,
    running_out_of_memory_leaves_the_capture_whole,
    a_graphs_idle_memory_serves_no_other_request_until_the_graph_is_gone,
    a_checkpoint_brings_blocks_back_at_their_addresses,
    graphed_callables_train,
    mem_pools_nest_and_keep_their_memory,
    a_mem_pool_may_lend_its_memory,
    a_mem_pool_may_refuse_to_split,
)


def a_graph_replays_after_a_sleep_and_a_wake():
    memory = berth.current("cuda")
    with memory.pool("weights"):
        weights = filled(5 * MIB, 1)
    graph, result, _ = capture_a_chain(weights)
    name = berth.torch.pool_name(graph)
    assert memory.pool_stats(name).live_bytes == 5 * MIB
    for value, keep in ((2, True), (3, False)):
        refill(weights, value)
        memory.sleep("weights")
        memory.sleep(name, keep=keep)
        assert cuda.memory_reserved() <= 2 * MIB  # The random generator has its state there.
        other = filled(40 * MIB, 9)
        memory.wake()
        graph.replay()
        assert is_all(result, value)
        assert is_all(other, 9)
        del other
        cuda.empty_cache()


def a_sleep_keeps_what_a_replay_left_in_a_freed_block():
    """That is where `reduce-overhead` has its results."""
    memory, source = berth.current("cuda"), filled(3 * MIB + 100, 4)
    graph, result, freed_at = capture_a_chain(source)
    graph.replay()
    storage = torch._C._construct_storage_from_data_pointer(freed_at, source.device, source.numel())
    memory.sleep()
    filled(20 * MIB, 9)
    memory.wake()
    assert is_all(empty(0).set_(storage), 4)
    memory.sleep()
    del graph
    memory.wake()
    assert is_all(result, 4)


def nothing_waits_for_the_device_during_a_capture():
    memory, source, graph = berth.current("cuda"), empty(MIB), cuda.CUDAGraph()
    idle = empty(20 * MIB)
    with cuda.graph(graph):
        del idle
        result = source.clone()
        assert memory.trim() == 0
        with pytest.raises(berth.Error, match="spoil the graph"):
            memory.sleep()
    assert replays_rightly(graph, source, result, 7)
    assert memory.trim() >= 20 * MIB


def the_names_of_ended_pools_serve_again():
    source, names = empty(100), set()
    for _ in range(20):
        graph = cuda.CUDAGraph()
        with cuda.stream(cuda.Stream()):
            graph.capture_begin()
            source.clone()
            graph.capture_end()
        names.add(berth.torch.pool_name(graph))
        del graph
    assert names == {"pytorch-1"}
    with pytest.raises(berth.Error, match="does not serve"):
        berth.torch.pool_name(cuda.graph_pool_handle())


def a_pool_that_ended_before_a_sleep_is_not_asleep_for_the_next_graph():
    memory, source = berth.current("cuda"), empty(100)
    for value in (1, 2, 3):
        graph, result, _ = capture_a_chain(source)
        assert replays_rightly(graph, source, result, value)
        assert berth.torch.pool_name(graph) == "pytorch-1"
        del graph, result
        if value == 1:
            cuda.empty_cache()
        memory.sleep()


test_under_berth = under_berth(
    a_pool_that_ended_before_a_sleep_is_not_asleep_for_the_next_graph,
    a_graph_replays_after_a_sleep_and_a_wake,
    a_sleep_keeps_what_a_replay_left_in_a_freed_block,
    nothing_waits_for_the_device_during_a_capture,
    the_names_of_ended_pools_serve_again,
)


def keep_many_graphs():
    source = filled(100, 1)
    graphs = [capture_a_chain(source) for _ in range(250)]
    for graph, result, _ in graphs[::50]:
        assert replays_rightly(graph, source, result, 2)
    pools = [cuda.MemPool() for _ in range(600)]
    with cuda.use_mem_pool(pools[-1]):
        assert is_all(filled(100, 3), 3)
    with berth.current("cuda").pool("own"):
        empty(1)
    assert berth.current("cuda").pool_stats("own").peak_live_bytes == 1


def test_hundreds_of_graphs_have_a_pool_each():
    run_under("paged", keep_many_graphs)


@pytest.mark.parametrize(
    "policy", ["arena:capacity=128MiB", "cuda-async", "direct", "planned", "paged:check=on"]
)
@pytest.mark.parametrize(
    "case", [graphs_share_a_pool, blocks_from_outside_are_freed_and_recorded_in_a_capture]
)
def test_graphs_work_under_other_policies_too(policy, case):
    run_under(policy, case)


def capture_within_the_capacity():
    source = empty(20 * MIB)
    graph, result, _ = capture_a_chain(source)
    assert berth.current("cuda").stats().reserved_bytes == cuda.memory_reserved() >= 60 * MIB
    with pytest.raises(torch.OutOfMemoryError, match="capacity of 64"):
        capture_a_chain(source)
    assert replays_rightly(graph, source, result, 1)


def test_one_capacity_covers_graphs():
    run_under("paged:capacity=64MiB", capture_within_the_capacity)


USERS_ALLOCATOR = """
#include <cstddef>
extern "C" {
int cudaMalloc(void**, std::size_t), cudaFree(void*), live_segments = 0;
void* take(std::size_t bytes, int, void*) {
  void* segment = nullptr;
  live_segments += cudaMalloc(&segment, bytes) == 0;
  return segment;
}
void give(void* segment, std::size_t, int, void*) { cudaFree(segment); --live_segments; }
}
"""


def use_a_pool_with_the_users_allocator(library):
    allocator = cuda.memory.CUDAPluggableAllocator(library, "take", "give")
    live_segments = functools.partial(ctypes.c_int.in_dll, ctypes.CDLL(library), "live_segments")
    pool, outside = cuda.MemPool(allocator.allocator()), filled(MIB, 1)
    with cuda.use_mem_pool(pool):
        inside = filled(30 * MIB, 2)
    inside.record_stream(cuda.Stream())
    seen = [
        live_segments().value,
        cuda.memory_allocated(),
        len(pool.snapshot()),
        is_all(inside, 2),
        is_all(outside, 1),
    ]
    del inside
    cuda.synchronize()
    cuda.empty_cache()
    del pool
    return [*seen, live_segments().value, cuda.memory_allocated()]


def test_a_mem_pool_uses_the_users_own_allocator(tmp_path):
    library = str(tmp_path / "users.so")
    command = [os.environ.get("CXX", "c++"), "-shared", "-fPIC", "-xc++", "-", "-o", library]
    subprocess.run(command, input=USERS_ALLOCATOR, text=True, check=True)
    for allocator in ("native", "paged"):
        outcome = run_under(allocator, use_a_pool_with_the_users_allocator, library)
        assert outcome == [1, 31 * MIB, 1, True, True, 0, MIB]


def decode(allocator):
    import graphs

    return graphs.run(allocator, graphs.SMALL, descending=True).reserved_bytes


@with_the_stand_in
def test_graphs_for_eight_batch_sizes_reserve_no_more_than_natively():
    native = run_forked(decode, "native")
    assert run_forked(decode, "paged") <= native
    assert run_forked(decode, "caching") <= native
