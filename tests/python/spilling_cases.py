"""Cases of PyTorch in less than its live peak. Each needs a process of its own: spilling_cases.py CASE."""

import contextlib
import ctypes
import io
import os
import re
import resource
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import berth

MIB = 1 << 20


def install(mebibytes, options=""):
    return berth.torch.install(f"tiered:capacity={mebibytes}MiB{options}")


def ramp(mebibytes, start=0):
    return torch.arange(start, start + int(mebibytes * MIB) // 4, dtype=torch.int32)


def push_everything_out(memory):
    """It frees what it has made, and so leaves the capacity idle."""
    share = memory.snapshot()["capacity"] // 8
    fillers = [torch.ones(share, dtype=torch.uint8) for _ in range(8)]
    for _ in range(3):
        for filler in fillers[:7]:
            torch.cat([filler, filler[:1]])
    torch.ones(7 * share, dtype=torch.uint8)


def spill_files():
    return [
        link
        for link in Path("/proc/self/fd").iterdir()
        if link.exists() and re.fullmatch(r"/.*/#\d+ \(deleted\)", os.readlink(link))
    ]


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def nothing_leaves_while_there_is_room_and_then_only_what_must():
    memory = install(128)
    tensors = [ramp(4, index) for index in range(30)]
    assert memory.stats().spilled_bytes == 0
    tensors += [ramp(4, index) for index in range(30, 36)]
    assert 16 * MIB <= memory.stats().nonresident_bytes <= 22 * MIB
    addresses = [tensor.data_ptr() for tensor in tensors]
    assert all(torch.equal(tensor, ramp(4, index)) for index, tensor in enumerate(tensors))
    assert addresses == [tensor.data_ptr() for tensor in tensors]
    assert memory.stats().peak_reserved_bytes <= 128 * MIB
    del tensors
    assert (memory.stats().live_bytes, memory.stats().nonresident_bytes) == (0, 0)


def what_was_only_read_leaves_again_for_free_and_the_process_shrinks():
    memory = install(64)
    ramp(1).sum()
    before = resident_bytes()
    tensors = [torch.full((1_000_003,), float(index)) for index in range(60)]
    for _ in range(2):
        assert [tensor.max().item() for tensor in tensors] == list(range(60))
    warm = memory.stats()
    assert [tensor.max().item() for tensor in tensors] == list(range(60))
    assert memory.stats().spilled_bytes - warm.spilled_bytes <= 8 * MIB
    # In a loop, the tensor just used is needed last, so nearly the whole capacity stays.
    assert memory.stats().restored_bytes - warm.restored_bytes < warm.live_bytes - 40 * MIB
    assert resident_bytes() - before < 80 * MIB


def uses_past_the_operators_find_the_right_bytes():
    memory = install(32)
    viewed, raw, saved, twice = (ramp(3.5, index) for index in range(4))
    view = viewed.numpy()
    push_everything_out(memory)
    assert memory.stats().nonresident_bytes >= 13 * MIB
    view[::1000] = -1
    ctypes.memset(raw.data_ptr() + 4, 0, 4 * 300_000)
    file = io.BytesIO()
    torch.save(saved, file)
    # This one is written while it is here, after a read has left it a good copy.
    twice.max()
    twice.numpy()[-1] = -1
    push_everything_out(memory)
    assert (view[1000], view[1001]) == (-1, 1001)
    assert torch.equal(viewed, ramp(3.5).index_fill(0, torch.arange(0, len(view), 1000), -1))
    assert torch.equal(raw[300_001:], ramp(3.5, 1)[300_001:])
    assert (raw[0], raw[1:300_001].max(), twice[-1]) == (1, 0, -1)
    assert torch.equal(torch.load(io.BytesIO(file.getvalue())), ramp(3.5, 2))


def another_threads_writes_are_never_lost():
    memory = install(16)
    tensors = [torch.zeros(170_001, dtype=torch.int32) for _ in range(40)]
    views, rounds, stop = [tensor.numpy() for tensor in tensors[::8]], [0], threading.Event()

    def count():
        while not stop.wait(0.0002):
            for view in views:
                view[::1024] += 1
            rounds[0] += 1

    thread = threading.Thread(target=count)
    thread.start()
    for _ in range(60):
        for tensor in tensors:
            tensor.max()
    stop.set()
    thread.join()
    assert memory.stats().restored_bytes > 200 * MIB
    assert [set(tensor[::1024].tolist()) for tensor in tensors[::8]] == [{rounds[0]}] * 5


def a_forked_child_and_its_parent_keep_their_own_bytes():
    memory = install(32)
    tensors = [ramp(3, index) for index in range(20)]
    wait_for_parent, parent_is_done = os.pipe()
    if (child := os.fork()) == 0:
        torch.set_num_threads(1)
        os.read(wait_for_parent, 1)
        tensors[0].numpy()[5] = 0
        whole = all(torch.equal(tensors[index].add_(7), ramp(3, index + 7)) for index in range(1, 20))
        os._exit(0 if whole and tensors[0][4:7].tolist() == [4, 0, 6] else 1)
    for _ in range(2):
        for tensor in tensors:
            tensor.add_(1)
    os.write(parent_is_done, b".")
    assert os.waitpid(child, 0)[1] == 0
    assert all(torch.equal(tensor, ramp(3, index + 2)) for index, tensor in enumerate(tensors))
    assert memory.stats().peak_reserved_bytes <= 32 * MIB


def threads_whose_operators_only_fit_alone_go_on_while_another_forks():
    install(32)

    def work(start):
        tensor = ramp(8, start)
        for _ in range(40):
            tensor = tensor + tensor.flip(0).flip(0) - tensor
        return torch.equal(tensor, ramp(8, start))

    with ThreadPoolExecutor() as pool:
        results = [pool.submit(work, start) for start in range(2)]
        while not all(result.done() for result in results):
            os.waitpid(os.fork() or os._exit(0), 0)
    assert [result.result() for result in results] == [True, True]


def threads_that_write_parts_of_one_tensor_lose_nothing():
    install(16)
    shared = torch.zeros(3, 400_001, dtype=torch.int32)

    def work(row):
        for _ in range(150):
            shared[row].add_(1)
            torch.empty(11 * MIB, dtype=torch.uint8).fill_(0)

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, range(3)))
    assert (shared.min(), shared.max()) == (150, 150)


def a_full_disk_raises_and_loses_nothing():
    install(32)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)  # The limit is on each file, and each thread that spills has one.
    resource.setrlimit(resource.RLIMIT_FSIZE, (20 * MIB, resource.RLIM_INFINITY))
    tensors = []
    with pytest.raises(torch.OutOfMemoryError, match=r"No more can be spilled.*File too large"):
        tensors.extend(ramp(2, index) for index in range(40))
    assert 20 < len(tensors) < 27
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert all(torch.equal(tensor, ramp(2, index)) for index, tensor in enumerate(tensors))


def damage_raises_before_the_operator_runs():
    memory = install(32)
    first, target = ramp(4), torch.zeros(MIB, dtype=torch.int32)
    push_everything_out(memory)
    target.max()
    pattern = first[500_000:500_016].numpy().tobytes()
    (damaged,) = [path for path in spill_files() if pattern in path.read_bytes()]
    with damaged.open("r+b") as file:
        file.seek(file.read().index(pattern))
        file.write(b"\xff")
    for _ in range(2):
        with pytest.raises(RuntimeError, match="damaged"):
            target.add_(first)
    assert target.max() == 0
    os.truncate(damaged, 0)
    with pytest.raises(RuntimeError, match="cut short"):
        first[500_000:].max()


def an_operator_that_is_too_large_names_a_capacity_that_does():
    def add():
        left, right = ramp(20), ramp(20)
        return left, left + right

    def add_in_place():
        left, right = ramp(20), ramp(20)
        with contextlib.ExitStack() as stack:
            stack.push(
                lambda failure, *_: failure and left[-1] != len(left) - 1 and sys.exit("it was written")
            )
            return left.add_(right)

    def join():
        return torch.cat([torch.ones(MIB) for _ in range(20)])

    for work, name, least in (
        (add, "aten::add", 60),
        (add_in_place, "aten::add_", 40),
        (join, "aten::cat", 160),
    ):
        install(32)
        with pytest.raises(torch.OutOfMemoryError, match=f"operator {name} needs {least}.00 MiB") as failure:
            work()
        advised = int(re.search(r"capacity=(\d+)MiB", str(failure.value))[1])
        assert least < advised < 1.2 * least
        install(advised)
        work()


def mapped_weights_count_and_are_never_written():
    weights = {str(index): ramp(3.3, index) for index in range(30)}
    torch.save(weights, "weights.pt")
    del weights
    original = Path("weights.pt").read_bytes()
    memory = install(32)
    before = resident_bytes()
    loaded = torch.load("weights.pt", mmap=True)
    assert memory.stats().live_bytes >= len(original)
    for _ in range(2):
        assert [tensor.min().item() for tensor in loaded.values()] == list(range(30))
    assert memory.stats().spilled_bytes == 0
    assert resident_bytes() - before < 48 * MIB
    loaded["3"].add_(1)
    loaded["4"].numpy()[0] = -1
    push_everything_out(memory)
    assert torch.equal(loaded["3"], ramp(3.3, 4))
    assert loaded["4"][:2].tolist() == [-1, 5]
    assert Path("weights.pt").read_bytes() == original


def compiled_kernels_are_operators():
    memory = install(32)
    tensors = [ramp(4, index) for index in range(12)]
    scale = torch.compile(lambda tensor, other: tensor.mul_(2).add_(other))
    for tensor in tensors[1:]:
        scale(tensor, tensors[0])
    assert all(torch.equal(tensors[index], 2 * ramp(4, index) + ramp(4)) for index in range(1, 12))
    assert memory.stats().restored_bytes >= 2 * 24 * MIB


def autograd_results():
    """What autograd's features give, as exact numbers, on activations that far exceed 24 MiB."""
    torch.manual_seed(1)
    model = nn.Sequential(*[layer for _ in range(24) for layer in (nn.Linear(128, 128), nn.Tanh())])
    inputs = torch.randn(2048, 128, requires_grad=True)
    results = []

    def note(loss, **options):
        loss.backward(**options)
        results.append([loss.item().hex(), inputs.grad.double().sum().item().hex()])
        results.append(model[0].weight.grad.double().sum().item().hex())

    loss = model(inputs).square().sum()
    note(loss, retain_graph=True)
    note(loss)
    hidden = model[:8](inputs)
    note(model[8:](hidden[:, :64].repeat(1, 2) * hidden.t().t()).sum() + hidden[5].exp().sum())
    (slope,) = torch.autograd.grad(model[:10](inputs).sum(), inputs, create_graph=True)
    note(slope.square().sum())
    for reentrant in (False, True):
        note(model[40:](checkpoint(model[30:40], model[:30](inputs), use_reentrant=reentrant)).sum())
    with torch.autocast("cpu", torch.bfloat16):
        note(model(inputs).float().sum())
    packed = []
    hidden = model[:40](inputs)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda one: packed.append(1) or one.detach(), lambda one: one
    ):
        hidden = model[40:](hidden)
    note(hidden.sum())
    results += [len(packed), torch.func.grad(lambda one: one.sin().sum())(inputs).sum().item().hex()]
    note(model[4:](torch.compile(model[:4], backend="aot_eager")(inputs)).sum())

    changed = inputs.exp()
    loss = model(changed * 2).sum()
    changed.add_(1)
    del changed
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    return results


def autograd_works_in_place_and_with_handles():
    expected = autograd_results()
    for options in ("", ",tiers=lz4", ",pages=off"):
        memory = install(20, options)
        assert autograd_results() == expected, options
        assert memory.stats().peak_live_bytes > 1.3 * memory.stats().peak_reserved_bytes


def optimizer_results(prepare=lambda model: model):
    results = []
    for make in (
        lambda weights: torch.optim.AdamW(weights, foreach=True),
        lambda weights: torch.optim.AdamW(weights, fused=True),
        lambda weights: torch.optim.SGD(weights, lr=0.1, momentum=0.9, foreach=True),
    ):
        torch.manual_seed(1)
        model = nn.Sequential(*[prepare(nn.Linear(512, 512)) for _ in range(24)])
        optimizer = make(model.parameters())
        for _ in range(2):
            model(torch.ones(4, 512)).square().sum().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1e-3, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
        results.append([weight.double().sum().item().hex() for weight in model.parameters()])
    return results


def optimizers_that_take_lists_fit():
    expected = optimizer_results()
    memory = install(12)
    assert optimizer_results() == expected
    assert memory.stats().peak_live_bytes > 90 * MIB


def without_a_file_only_named_weights_spill():
    expected = optimizer_results()
    install(12, ",tiers=pinned")
    with pytest.raises(torch.OutOfMemoryError, match=r"first tier is not 'file'.*spill_weights"):
        optimizer_results()
    memory = install(12, ",tiers=pinned")
    assert optimizer_results(berth.torch.spill_weights) == expected
    assert memory.stats().peak_live_bytes > 90 * MIB


CASES = [
    nothing_leaves_while_there_is_room_and_then_only_what_must,
    what_was_only_read_leaves_again_for_free_and_the_process_shrinks,
    uses_past_the_operators_find_the_right_bytes,
    another_threads_writes_are_never_lost,
    a_forked_child_and_its_parent_keep_their_own_bytes,
    threads_whose_operators_only_fit_alone_go_on_while_another_forks,
    threads_that_write_parts_of_one_tensor_lose_nothing,
    a_full_disk_raises_and_loses_nothing,
    damage_raises_before_the_operator_runs,
    an_operator_that_is_too_large_names_a_capacity_that_does,
    mapped_weights_count_and_are_never_written,
    compiled_kernels_are_operators,
    autograd_works_in_place_and_with_handles,
    optimizers_that_take_lists_fit,
    without_a_file_only_named_weights_spill,
]

if __name__ == "__main__":
    globals()[sys.argv[1]]()
