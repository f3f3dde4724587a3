"""CUDA tensors that pass to another process through torch.multiprocessing."""

import contextlib
import os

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


def share_from_a_named_pool():
    memory = berth.current("cuda")
    with memory.pool("weights"):
        weights = [filled(1000, 1) for _ in range(40)]
    descriptors = len(os.listdir("/proc/self/fd"))
    with reader() as ask:
        ask(list.extend, weights)
        assert ask(values_in) == [[1]] * 40
        assert len(os.listdir("/proc/self/fd")) < descriptors + 30
        with pytest.raises(berth.Error, match="shared with another process"):
            memory.sleep("weights")
        ask(list.clear)
    del weights
    cuda.ipc_collect()
    assert memory.sleep("weights") > 0


def test_a_pool_does_not_sleep_under_a_reader():
    run_under("caching", share_from_a_named_pool)


def describe_a_tensor():
    return reduce_tensor(filled(100, 1))


def rebuild(function, arguments):
    with pytest.raises(RuntimeError, match="its owner must still be running"):
        function(*arguments)


def test_a_tensor_whose_owner_has_ended_is_an_error():
    run_under("paged", rebuild, *run_under("paged", describe_a_tensor))
