"""CUDA tensors that pass to another process through torch.multiprocessing."""

import contextlib
import os
import time

import pytest
import torch
from marks import with_a_device
from tensors import MIB, empty, filled, is_all, limit_to, refill, run_under
from torch import cuda
from torch.multiprocessing.reductions import reduce_tensor

import berth

pytestmark = with_a_device

SECONDS = 100


def serve_as_reader(pipe, policy):
    """Runs each function that it is sent on a list that it keeps."""
    if policy is not None:
        berth.torch.install(policy, "cuda")
    held = []
    while (message := pipe.recv()) is not None:
        result = message[0](held, *message[1:])
        del message
        cuda.synchronize()
        pipe.send(result)


@contextlib.contextmanager
def reader(policy=None):
    context = torch.multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve_as_reader, args=(theirs, policy), daemon=True)
    process.start()
    theirs.close()

    def ask(*message):
        cuda.synchronize()
        ours.send(message)
        assert ours.poll(SECONDS)
        return ours.recv()

    yield ask
    ours.send(None)
    process.join(SECONDS)
    assert process.exitcode == 0


def values_in(held):
    return [sorted({int(extreme) for extreme in tensor.cpu().aminmax()}) for tensor in held]


def refill_all(held, value):
    for tensor in held:
        refill(tensor, value)


def backend_and_bytes(held):
    held.append(filled(MIB, 1))
    return cuda.get_allocator_backend(), cuda.memory_allocated()


def share_both_ways(readers_policy):
    limit_to(256 * MIB)
    neighbour = filled(3 * MIB + 512, 9)
    shared = [filled(size, 1) for size in (100, 70 * MIB)] + [filled(5 * MIB, 1)[MIB:]]
    with reader(readers_policy) as ask:
        ask(list.extend, shared)
        assert ask(values_in) == [[1]] * 3
        ask(refill_all, 2)
        assert values_in(shared) == [[2]] * 3
        refill_all(shared, 3)

        # The owner lets go first, and then needs all the memory that it can get.
        del shared
        cuda.empty_cache()
        others = [filled(50 * MIB, 4) for _ in range(3)]
        with pytest.raises(torch.OutOfMemoryError):
            empty(70 * MIB)
        assert ask(values_in) == [[3]] * 3
        ask(list.clear)
        assert is_all(filled(70 * MIB, 5), 5)
        assert ask(backend_and_bytes) == ("berth" if readers_policy else "native", MIB)
        ask(list.clear)
    assert values_in([neighbour, *others]) == [[9], [4], [4], [4]]


@pytest.mark.parametrize(
    ("owners", "readers"),
    [("native", None), ("paged", "paged"), ("paged", None), ("caching", "caching"), ("native", "paged")],
)
def test_two_processes_share_contents_until_the_last_is_done(owners, readers):
    run_under(owners, share_both_ways, readers)


def count_descriptors_and_pages(held):
    return len(os.listdir("/proc/self/fd")), len({tensor.data_ptr() // (2 * MIB) for tensor in held})


def share_from_a_named_pool():
    memory = berth.current("cuda")
    with memory.pool("weights"):
        weights = [filled(1000, 1) for _ in range(60)]
    with reader() as ask:
        ask(list.extend, weights[:1])
        before = [count_descriptors_and_pages([]), ask(count_descriptors_and_pages)]
        ask(list.extend, weights[1:])
        assert ask(values_in) == [[1]] * 60
        assert [count_descriptors_and_pages([]), ask(count_descriptors_and_pages)] == before
        with pytest.raises(berth.Error, match="shared with another process"):
            memory.sleep("weights")
        ask(list.clear)
        assert memory.sleep("weights") > 0
        memory.wake()
        refill_all(weights, 2)
        ask(list.extend, weights)
        assert ask(values_in) == [[2]] * 60
    # That reader has ended with its tensors, which the owner's thread is about to notice.
    deadline = time.monotonic() + SECONDS
    while not memory.pool_stats("weights").asleep:
        assert time.monotonic() < deadline
        with contextlib.suppress(berth.Error):
            memory.sleep("weights")


def test_a_pool_sleeps_only_when_no_reader_has_its_blocks():
    run_under("caching", share_from_a_named_pool)


def rebuild_into(held, function, arguments):
    held.append(function(*arguments))


def share_other_memory_at_the_same_address():
    with reader("paged") as ask:
        first, second = filled(512, 1), filled(512, 1)
        address, description = first.data_ptr(), reduce_tensor(second)
        # As several readers of one description do, this lets the owner free a block that is still open.
        ask(rebuild_into, *description)
        torch.UntypedStorage._release_ipc_counter_cuda(*description[1][-4:-2])
        del first, second
        cuda.ipc_collect()
        cuda.empty_cache()
        assert cuda.memory_reserved() == 0
        later = filled(512, 2)
        assert later.data_ptr() == address
        ask(list.append, later)
        assert ask(values_in) == [[1], [2]]
        ask(list.clear)


def test_a_reader_tells_new_pages_from_those_that_it_has_mapped():
    run_under("paged", share_other_memory_at_the_same_address)


def describe_a_tensor():
    return reduce_tensor(filled(100, 1))


def rebuild(function, arguments):
    with pytest.raises(RuntimeError, match="its owner must still be running"):
        function(*arguments)


def test_a_tensor_whose_owner_has_ended_is_an_error():
    run_under("paged", rebuild, *run_under("paged", describe_a_tensor))
