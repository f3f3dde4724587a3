"""Decodes with a CUDA graph for each of eight batch sizes, all in one pool, as a server does.

It compares the memory that is reserved, and on a GPU the time of a step.
"""

import argparse
import time
from dataclasses import dataclass
from typing import Any

import stand_in
import torch
from contenders import device_name, in_new_process, use
from torch import nn

MIB = 1 << 20
BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)
HEAD_WIDTH = 128
STEPS = 20


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    vocabulary: int
    context: int


SMALL = Shape(layers=4, width=1024, vocabulary=50257, context=256)
LARGE = Shape(layers=32, width=4096, vocabulary=128256, context=256)


@dataclass(frozen=True)
class Outcome:
    reserved_bytes: int
    graph_bytes: int
    seconds: float


def make_decoder(shape: Shape) -> Any:
    """Returns a function from the latest tokens to the scores of the next, with its weights and its cache."""
    width, heads = shape.width, shape.width // HEAD_WIDTH
    place = {"device": "cuda", "dtype": torch.bfloat16}
    embedding = nn.Embedding(shape.vocabulary, width, **place)
    widths = ((width, 3 * width), (width, width), (width, 4 * width), (4 * width, width))
    layers = [[nn.Linear(*pair, bias=False, **place) for pair in widths] for _ in range(shape.layers)]
    caches = [torch.zeros(2, max(BATCH_SIZES), heads, shape.context, HEAD_WIDTH, **place) for _ in layers]

    def decode(tokens: Any) -> Any:
        batch, state = len(tokens), embedding(tokens)
        for (attend, merge, widen, narrow), cache in zip(layers, caches, strict=True):
            parts = attend(nn.functional.rms_norm(state, [width])).view(batch, 3, heads, HEAD_WIDTH)
            cache[:, :batch, :, -1] = parts[:, 1:].transpose(0, 1)
            scores = (parts[:, 0, :, None] @ cache[0, :batch].mT).softmax(-1)
            state = state + merge((scores @ cache[1, :batch]).view(batch, width))
            state = state + narrow(nn.functional.silu(widen(nn.functional.rms_norm(state, [width]))))
        return nn.functional.linear(state, embedding.weight).float().log_softmax(-1)

    return decode


def run(allocator: str, shape: Shape, descending: bool) -> Outcome:
    if stand_in.is_active():
        stand_in.keep_addresses_only()
        stand_in.set_device_bytes(80 << 30)
    use(allocator, on_side_stream=False)
    torch.set_grad_enabled(False)
    decode, pool = make_decoder(shape), torch.cuda.graph_pool_handle()
    tokens = torch.zeros(max(BATCH_SIZES), dtype=torch.long, device="cuda")
    graphs = []
    for batch in sorted(BATCH_SIZES, reverse=descending):
        decode(tokens[:batch])
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), pool=pool):
            graphs.append((graph, decode(tokens[:batch])))
    torch.cuda.synchronize()
    start = time.perf_counter()
    for graph, scores in graphs * STEPS:
        graph.replay()
        tokens[: len(scores)] = scores.argmax(-1)
    torch.cuda.synchronize()
    seconds = (time.perf_counter() - start) / (len(graphs) * STEPS)
    graph_bytes = sum(segment["total_size"] for segment in torch.cuda.memory_snapshot(pool))
    return Outcome(torch.cuda.max_memory_reserved(), graph_bytes, seconds)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"{device_name()}. In brackets is the ratio to PyTorch's own allocator.")
    for shape, descending in ((SMALL, True), (SMALL, False), (LARGE, True), (LARGE, False)):
        first = "largest" if descending else "smallest"
        print(f"{shape.layers} layers of {shape.width}, the {first} batch first")
        outcomes = {
            name: in_new_process(run, name, shape, descending) for name in ("native", "paged", "caching")
        }
        native = outcomes["native"]
        for name, outcome in outcomes.items():
            step = f", step {outcome.seconds * 1000:.2f} ms ({outcome.seconds / native.seconds:.3f})"
            print(
                f"  {name:8} reserved {outcome.reserved_bytes // MIB:6,} MiB "
                f"({outcome.reserved_bytes / native.reserved_bytes:.4f}), "
                f"in the graphs' pool {outcome.graph_bytes // MIB:4} MiB"
                + ("" if stand_in.is_active() else step),
                flush=True,
            )


if __name__ == "__main__":
    main()
