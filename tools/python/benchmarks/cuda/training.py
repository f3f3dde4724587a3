"""Trains language models under PyTorch's own allocator, its expandable segments and Berth.

On a GPU it times the steps. On the stand-in driver, where kernels do nothing, it counts the driver's calls
and the host's waits on a device of 80 GiB. Each model's last row is Berth in 1.01 times the live peak.
"""

import argparse
import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import stand_in
import torch
import transformers
from contenders import device_name, in_new_process, use
from transformers import GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM

GIB = 1 << 30
STAND_IN_BYTES = 80 * GIB
NEAR_THE_LIMIT = 1.01


@dataclass(frozen=True)
class Workload:
    make_model: Callable[[], Any]
    batch: int
    lengths: range
    steps: int


WORKLOADS = {
    "gpt2": Workload(lambda: GPT2LMHeadModel(GPT2Config()), 8, range(128, 1024), 20),
    "llama-7b": Workload(
        lambda: LlamaForCausalLM._from_config(LlamaConfig(), dtype=torch.bfloat16), 1, range(512, 2048), 12
    ),
}


@dataclass(frozen=True)
class Outcome:
    live_bytes: int
    reserved_bytes: int
    seconds: list[float]
    memory_calls: int = 0
    host_waits: int = 0


def train(workload: Workload, passes: int) -> list[float]:
    """Each pass has the same lengths. Returns the seconds of each step, if there is a GPU to wait for."""
    torch.manual_seed(1)
    with torch.device("cuda"):
        model = workload.make_model().train()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    lengths = random.Random(1)
    seconds = []
    for length in [lengths.choice(workload.lengths) for _ in range(workload.steps)] * passes:
        start = time.perf_counter()
        tokens = torch.randint(model.config.vocab_size, (workload.batch, length), device="cuda")
        with torch.autocast("cuda", torch.bfloat16, enabled=model.dtype == torch.float32):
            model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if not stand_in.is_active():
            torch.cuda.synchronize()
            seconds.append(time.perf_counter() - start)
    return seconds


def play_a_large_card(limit: int | None = None) -> None:
    """For the stand-in. With a `limit`, another program holds the rest."""
    stand_in.keep_addresses_only()
    stand_in.set_device_bytes(STAND_IN_BYTES)
    stand_in.hold(0, STAND_IN_BYTES - (limit or STAND_IN_BYTES))
    stand_in.set_lag(1024)


def run(name: str, allocator: str, on_side_stream: bool, limit: int | None = None) -> Outcome:
    transformers.logging.set_verbosity_error()
    if not stand_in.is_active():
        use(allocator if limit is None else f"{allocator}:capacity={limit}", on_side_stream)
        seconds = train(WORKLOADS[name], passes=2)
        return Outcome(torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved(), seconds)
    play_a_large_card(limit)
    use(allocator, on_side_stream)
    train(WORKLOADS[name], passes=1)
    live = torch.cuda.max_memory_allocated()
    return Outcome(live, stand_in.peak(0), [], stand_in.memory_calls(), stand_in.host_waits())


def describe(outcome: Outcome, peer: Outcome) -> str:
    reserved = outcome.reserved_bytes
    memory = f"reserved {reserved / GIB:6.2f} GiB ({reserved / peer.reserved_bytes:.3f})"
    if not outcome.seconds:
        calls = f"{outcome.memory_calls:7,} memory calls ({outcome.memory_calls / peer.memory_calls:5.2f})"
        return f"{memory}, {calls}, {outcome.host_waits:,} host waits"
    half = len(outcome.seconds) // 2
    cold, warm = sum(outcome.seconds[:half]), statistics.mean(outcome.seconds[half:])
    ratio = warm / statistics.mean(peer.seconds[half:])
    return f"{memory}, first pass {cold:6.2f} s, warm step {warm * 1000:7.1f} ms ({ratio:.3f})"


def describe_tight(name: str, on_side_stream: bool, peer: Outcome) -> str:
    try:
        return describe(
            in_new_process(run, name, "paged", on_side_stream, int(peer.live_bytes * NEAR_THE_LIMIT)), peer
        )
    except torch.OutOfMemoryError:
        return "OUT OF MEMORY"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--steps", type=int, help="in place of each workload's own number")
    arguments = parser.parse_args()
    for name, workload in WORKLOADS.items():
        WORKLOADS[name] = replace(workload, steps=arguments.steps or workload.steps)
    print(f"{device_name()}. In brackets is the ratio to expandable segments.")
    for name in arguments.workloads or WORKLOADS:
        for on_side_stream in (False, True):
            outcomes = {
                allocator: in_new_process(run, name, allocator, on_side_stream)
                for allocator in ("native", "expandable", "paged")
            }
            live = outcomes["paged"].live_bytes
            print(
                f"{name} on {'a side' if on_side_stream else 'the default'} stream: live {live / GIB:.2f} GiB"
            )
            for allocator, outcome in outcomes.items():
                print(f"  {allocator:12} {describe(outcome, outcomes['expandable'])}", flush=True)
            print(
                f"  {'paged, tight':12} {describe_tight(name, on_side_stream, outcomes['expandable'])}",
                flush=True,
            )


if __name__ == "__main__":
    main()
