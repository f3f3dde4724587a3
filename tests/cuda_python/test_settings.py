"""The memory fraction, PYTORCH_CUDA_ALLOC_CONF, and the ways in which Berth is installed."""

import os
import subprocess
import sys

import pytest
import torch
from forked import run_forked
from marks import with_a_device, with_two_devices
from tensors import MIB, empty, filled, is_all, limit_to, run_under, same_as_natively
from torch import cuda

import berth

pytestmark = with_a_device


def fits(size):
    try:
        return empty(size).numel() == size
    except torch.OutOfMemoryError:
        return False


def the_fraction_can_fall_and_rise():
    kept = filled(40 * MIB, 1)
    empty(100 * MIB)
    outcomes = [cuda.get_per_process_memory_fraction()]
    for limit in (128, 20, 256):
        limit_to(limit * MIB)
        outcomes += [fits(110 * MIB), fits(60 * MIB)]
    assert cuda.memory_reserved() <= 256 * MIB
    cuda.set_per_process_memory_fraction(1.0)
    return outcomes, fits(300 * MIB), is_all(kept, 1)


def caching_can_be_switched_off():
    cuda.memory.caching_allocator_enable(False)
    uncached = filled(MIB, 1)
    figures = [cuda.memory_reserved(), is_all(uncached, 1)]
    del uncached
    cuda.memory.caching_allocator_enable(True)
    cached = empty(MIB)
    return figures, cuda.memory_allocated() == cached.numel()


def a_block_is_freed_as_it_was_made_whether_or_not_caching_is_on():
    pool = cuda.MemPool(no_split=True)
    with cuda.use_mem_pool(pool):
        in_a_pool = filled(1000, 1)
    plain = filled(1000, 1)
    cuda.memory.caching_allocator_enable(False)
    with cuda.use_mem_pool(cuda.MemPool()):
        uncached = filled(1000, 1)
    del in_a_pool, plain
    figures = [cuda.memory_allocated()]
    cuda.memory.caching_allocator_enable(True)
    uncached.record_stream(cuda.Stream())
    del uncached
    with cuda.use_mem_pool(pool):
        return figures, is_all(filled(1000, 2), 2)


def the_fraction_also_covers_a_pool_that_pytorch_serves():
    limit_to(128 * MIB)
    pool, kept = cuda.MemPool(no_split=True), empty(80 * MIB)
    with cuda.use_mem_pool(pool):
        outcomes = [fits(80 * MIB)]
    del kept
    cuda.empty_cache()
    with cuda.use_mem_pool(pool):
        outcomes.append(fits(80 * MIB))
    outcomes += [fits(80 * MIB), fits(40 * MIB)]
    del pool
    return [*outcomes, fits(120 * MIB)]


test_same_as_natively = same_as_natively(
    the_fraction_can_fall_and_rise,
    caching_can_be_switched_off,
    a_block_is_freed_as_it_was_made_whether_or_not_caching_is_on,
    the_fraction_also_covers_a_pool_that_pytorch_serves,
)


def lower_a_capacity():
    limit_to(32 * MIB)
    with pytest.raises(torch.OutOfMemoryError, match=r"fraction allows 32.00 MiB.*capacity of 32.00 MiB"):
        empty(40 * MIB)
    cuda.set_per_process_memory_fraction(1.0)
    assert (fits(60 * MIB), fits(70 * MIB)) == (True, False)


def test_the_fraction_lowers_a_capacity_and_never_raises_it():
    run_under("paged:capacity=64MiB", lower_a_capacity)


def run_script(script, settings):
    environment = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": settings}
    command = [sys.executable, "-c", f"import berth, torch; berth.torch.install(device='cuda'); {script}"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200, check=True)


def options_without_effect(result):
    return [line.split()[3] for line in result.stderr.splitlines() if "has no effect under Berth" in line]


def test_each_option_holds_or_is_named_once():
    settings = (
        "expandable_segments:True,roundup_power2_divisions:[256:1,>:4],pinned_num_register_threads:2,"
        "per_process_memory_fraction:0.25"
    )
    script = (
        "torch._C._accelerator_setAllocatorSettings('expandable_segments:False,max_split_size_mb:64');"
        "print(torch.cuda.get_per_process_memory_fraction(), berth.current('cuda').available())"
    )
    result = run_script(script + "; print(torch.cuda.mem_get_info()[1] // 4)", settings)
    assert options_without_effect(result) == [
        "expandable_segments",
        "roundup_power2_divisions",
        "max_split_size_mb",
    ]
    fraction, available, quarter = result.stdout.split()
    assert (fraction, available) == ("0.25", quarter)


def test_berth_takes_the_place_of_pytorchs_other_backend():
    script = (
        "x = torch.empty(512, device=0); torch.cuda.memory_snapshot();"
        "print(torch.cuda.get_allocator_backend(), torch.cuda.memory_allocated())"
    )
    result = run_script(script, "backend:cudaMallocAsync")
    assert (options_without_effect(result), result.stdout) == (["backend"], "berth 2048\n")


def install_after_cuda_has_started():
    limit_to(256 * MIB)
    earlier, pool = filled(30 * MIB, 1), cuda.MemPool()
    empty(100 * MIB)
    memory = berth.torch.install(device="cuda")
    later = filled(12 * MIB, 2)
    assert (memory.owns(earlier.data_ptr()), memory.owns(later.data_ptr())) == (False, True)
    assert (cuda.memory_allocated(), cuda.memory_reserved()) == (42 * MIB, 42 * MIB)
    assert (fits(230 * MIB), fits(200 * MIB)) == (False, True)
    with cuda.use_mem_pool(pool):
        assert not memory.owns(empty(1).data_ptr())
    earlier.record_stream(cuda.Stream())
    assert is_all(earlier, 1)
    del earlier, pool
    cuda.empty_cache()
    assert cuda.memory_reserved() == 12 * MIB


def test_berth_can_be_installed_after_cuda_has_started():
    run_forked(install_after_cuda_has_started)


def install_at_awkward_times():
    cuda.set_per_process_memory_fraction(0.25, 1)
    source = empty(1)
    with cuda.graph(cuda.CUDAGraph()):
        source.clone()
        with pytest.raises(berth.Error, match="while a graph is being captured"):
            berth.torch.install(device="cuda")
    berth.torch.install(device="cuda")
    assert cuda.get_per_process_memory_fraction(1) == pytest.approx(0.25)
    assert not torch._C._cuda_hasPrimaryContext(1)


@with_two_devices
def test_a_late_install_keeps_each_fraction_and_is_refused_in_a_capture():
    run_forked(install_at_awkward_times)


def fall_back_to_the_hook(has_its_shim):
    berth._torch_cuda.NEWEST = berth._torch_cuda.OLDEST = (2, 0)
    if not has_its_shim:
        berth._torch_shim._cuda_flags = lambda: ["--no-such-option"]
    memory = berth.torch.install("paged:capacity=64MiB", "cuda")
    block = filled(20 * MIB, 1)
    block.record_stream(cuda.Stream())
    assert (memory.owns(block.data_ptr()), cuda.memory_allocated(), fits(60 * MIB)) == (True, 20 * MIB, False)
    with pytest.raises(berth.Error, match="CUDA graph"), cuda.graph(cuda.CUDAGraph()):
        pass
    assert is_all(block, 1)
    del block
    cuda.empty_cache()
    assert cuda.memory_reserved() == 0


def with_its_errors_in(path, function, *arguments):
    with path.open("w") as sys.stderr:
        function(*arguments)
    sys.stderr = sys.__stderr__


@pytest.mark.parametrize("has_its_shim", [True, False])
def test_another_version_gets_the_pluggable_hook_and_is_told_once(has_its_shim, tmp_path):
    run_forked(with_its_errors_in, tmp_path / "errors", fall_back_to_the_hook, has_its_shim)
    [notice] = [line for line in (tmp_path / "errors").read_text().splitlines() if "compiling" not in line]
    assert "CUDA graphs, MemPool" in notice
    assert f"and this is {torch.__version__}" in notice
