"""Copies a module's tensors into a pool."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from berth._errors import Error
from berth._hooks import on_cuda, on_host
from berth._native import Allocator

Module = TypeVar("Module")


def allocator_on(device: Any) -> Allocator:
    """PyTorch's own, where NumPy or CuPy may have been given another since."""
    if device.type == "cpu" and "PyTorch" in on_host:
        return on_host["PyTorch"]
    if device.type == "cuda" and "PyTorch" in on_cuda:
        return on_cuda["PyTorch"].at(device.index)
    raise Error(
        f"Berth is not installed on '{device}': call berth.torch.install(device='{device.type}') first"
    )


def copy_to_pool(module: Module, pool: str) -> Module:
    """Copies a module's parameters, their gradients and its buffers into a pool, and returns the module.

    It is for weights that a loader has mapped from a file, or has made on other threads. The tensors stay the
    same objects, and those that share memory still do.
    """
    import torch

    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"copy_to_pool takes a torch.nn.Module, not {type(module).__name__}")
    by_storage: dict[tuple[Any, int], list[Any]] = defaultdict(list)
    for name, tensor in _tensors_of(module):
        if tensor.is_meta or tensor.numel() == 0:
            continue
        if tensor.layout != torch.strided or tensor.is_quantized or type(tensor.data) is not torch.Tensor:
            raise Error(
                f"{name} is not a plain, dense tensor: make it inside the pool's scope", "unsupported"
            )
        allocator_on(tensor.device)
        by_storage[tensor.device, tensor.untyped_storage().data_ptr()].append(tensor)
    # One at a time, so that each old block can go before the next new one comes.
    while by_storage:
        for span in _spans_of(by_storage.pop(next(iter(by_storage)))):
            _copy(span, pool)
    return module


def _tensors_of(module: Any) -> Iterator[tuple[str, Any]]:
    for name, parameter in module.named_parameters():
        yield name, parameter
        if parameter.grad is not None:
            yield f"the gradient of {name}", parameter.grad
    yield from module.named_buffers()


@dataclass
class _Span:
    """Bytes of one storage, and the tensors that overlap there."""

    begin: int
    end: int
    tensors: list[Any]


def _spans_of(tensors: list[Any]) -> list[_Span]:
    """A loader may make one storage of a whole file, so only what the tensors cover is copied."""
    spans: list[_Span] = []
    for tensor in sorted(tensors, key=lambda one: one.data_ptr()):
        first = tensor.storage_offset()
        last = first + sum(
            (size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
        )
        begin, end = first * tensor.element_size(), (last + 1) * tensor.element_size()
        if not spans or begin >= spans[-1].end:
            spans.append(_Span(begin, end, []))
        spans[-1].end = max(spans[-1].end, end)
        spans[-1].tensors.append(tensor)
    return spans


def _copy(span: _Span, pool: str) -> None:
    import torch

    first = span.tensors[0]
    begin = span.begin - span.begin % max(tensor.element_size() for tensor in span.tensors)
    with torch.inference_mode(False):
        old = torch.empty(0, dtype=torch.uint8, device=first.device).set_(
            first.untyped_storage(), begin, [span.end - begin]
        )
        with allocator_on(first.device).pool(pool):
            storage = old.clone().untyped_storage()
    for tensor in span.tensors:
        with torch.inference_mode(tensor.is_inference()):
            offset = tensor.storage_offset() - begin // tensor.element_size()
            fresh = torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(
                storage, offset, tensor.shape, tensor.stride()
            )
            # A conjugate or a negation may be only a mark on the tensor, and not in its bytes.
            fresh = fresh.conj() if tensor.is_conj() else fresh
            tensor.data = torch._neg_view(fresh) if tensor.is_neg() else fresh
