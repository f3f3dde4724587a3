"""The allocators that are compared under PyTorch. Each needs a process in which CUDA has not started."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import torch

import berth

Result = TypeVar("Result")


def use(allocator: str, on_side_stream: bool) -> None:
    """`allocator` is "native", "expandable" or the spec of a policy."""
    if allocator == "expandable":
        torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    elif allocator != "native":
        berth.torch.install(allocator, "cuda")
    if on_side_stream:
        torch.cuda.set_stream(torch.cuda.Stream())


def in_new_process(function: Callable[..., Result], *arguments: Any) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def device_name() -> str:
    return in_new_process(_device_name)


def _device_name() -> str:
    return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
