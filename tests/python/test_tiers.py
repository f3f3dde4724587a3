from concurrent.futures import ThreadPoolExecutor

import pytest

import berth

KIB = 1 << 10


@pytest.fixture
def memory():
    return berth.make_allocator("host", "tiered:capacity=256KiB,tiers=lz4+file")


def filled(memory, count):
    handles = []
    for number in range(count):
        handles.append(memory.make_handle(100 * KIB))
        handles[-1].write(bytes([number]) * 100 * KIB)
    return handles


def test_blocks_beyond_the_capacity_sleep_and_wake(memory):
    handles = filled(memory, 6)
    handles[5].hint("keep_resident")
    assert memory.rebalance(free_bytes=None).freed_bytes == 100 * KIB
    assert [handle.is_resident for handle in handles] == [False] * 5 + [True]
    handles[5].hint(None)
    memory.rebalance(free_bytes=None)
    assert (memory.stats().reserved_bytes, memory.stats().nonresident_bytes) == (0, 600 * KIB)
    handles[0].prefetch()
    assert [set(handle.read()) for handle in handles] == [{number} for number in range(6)]
    assert 0 < memory.snapshot()["tiers"][0]["peak_bytes"] < 60 * KIB
    with pytest.raises(ValueError, match="keep_resident"):
        handles[0].hint("hot")


def test_threads_take_turns_at_pinning_all_of_the_capacity(memory):
    handles = filled(memory, 4)

    def add(source, target):
        for _ in range(50):
            with berth.pin_all(source, target, readonly=[source]) as (read, written):
                memoryview(written)[0] += memoryview(read)[0] + 1

    with ThreadPoolExecutor() as pool:
        list(pool.map(add, handles[::2], handles[1::2]))
    assert [handle.read(1)[0] for handle in handles] == [0, 51, 2, 153]
    with pytest.raises(berth.OutOfMemory, match="must fit the capacity"), berth.pin_all(*handles):
        pass
