"""What the tests of PyTorch's CUDA allocator share."""

import pytest
import torch
from forked import run_forked

import berth

MIB = 1 << 20
POLICIES = ("paged", "caching")


def empty(size, device=0):
    return torch.empty(size, dtype=torch.uint8, device=device)


def filled(size, value, device=0):
    """By a copy, since the stand-in runs none of PyTorch's kernels."""
    return torch.full((size,), value, dtype=torch.uint8).to(device)


def refill(tensor, value):
    tensor.copy_(torch.full(tensor.shape, value, dtype=tensor.dtype))


def is_all(tensor, value):
    return bool((tensor.cpu() == value).all())


def copy_late(target, source, stream):
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)
        target.copy_(source)


def limit_to(size):
    torch.cuda.set_per_process_memory_fraction(size / torch.cuda.get_device_properties(0).total_memory)


def is_at_least(version):
    return torch.__version__ >= version


def run_under(allocator, case, *arguments):
    """`allocator` is "native" or a policy's spec. Returns what the case does, in a process of its own."""
    return run_forked(_install_and_run, allocator, case, arguments)


def _install_and_run(allocator, case, arguments):
    if allocator == "native":
        torch.cuda.init()
    else:
        berth.torch.install(allocator, "cuda")
    return case(*arguments)


def same_as_natively(*cases):
    """Makes a test of cases that hold under PyTorch's own allocator, and return the same under Berth."""

    @pytest.mark.parametrize("case", cases)
    def test(case):
        expected = run_under("native", case)
        assert {policy: run_under(policy, case) for policy in POLICIES} == dict.fromkeys(POLICIES, expected)

    return test


def under_berth(*cases):
    @pytest.mark.parametrize("case", cases)
    @pytest.mark.parametrize("policy", POLICIES)
    def test(policy, case):
        run_under(policy, case)

    return test
