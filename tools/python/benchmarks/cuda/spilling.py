"""Trains language models in 0.7 of their live peak under `tiered`, beside PyTorch's `save_on_cpu`.

On a GPU it times the steps. On the stand-in driver, where kernels do nothing, it gives the memory, the
traffic and the host's waits. Each batch makes the activations about half of the live peak.
"""

import argparse
import contextlib
import statistics
import time
from dataclasses import dataclass

import stand_in
import torch
import transformers
from contenders import device_name, in_new_process, use
from training import GIB, WORKLOADS, play_a_large_card

import berth

SHARE = 0.7
WARM_STEPS, STEPS = 3, 3
BATCHES = {"gpt2": (2, 704), "llama-7b": (3, 2048)}


@dataclass(frozen=True)
class Outcome:
    live_bytes: int
    lasting_bytes: int  # What is live between two steps.
    reserved_bytes: int
    seconds: float  # This and the rest are for each warm step.
    spilled_bytes: float
    host_waits: float


def run(name: str, allocator: str, saves_on_cpu: bool = False) -> Outcome:
    transformers.logging.set_verbosity_error()
    if stand_in.is_active():
        play_a_large_card()
    use(allocator, on_side_stream=False)
    with torch.device("cuda"):
        model = WORKLOADS[name].make_model().train()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    memory = berth.current("cuda")
    assert memory is not None
    seconds, warm = [], memory.stats()
    for step in range(WARM_STEPS + STEPS):
        warm = memory.stats() if step == WARM_STEPS else warm
        start = time.perf_counter()
        tokens = torch.randint(model.config.vocab_size, BATCHES[name], device="cuda")
        with torch.autograd.graph.save_on_cpu(pin_memory=True) if saves_on_cpu else contextlib.nullcontext():
            loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    last = memory.stats()
    return Outcome(
        last.peak_live_bytes,
        last.live_bytes,
        last.peak_reserved_bytes,
        statistics.median(seconds[WARM_STEPS:]),
        (last.spilled_bytes - warm.spilled_bytes) / STEPS,
        (last.host_waits - warm.host_waits) / STEPS,
    )


def describe(outcome: Outcome, unlimited: Outcome) -> str:
    share = outcome.reserved_bytes / unlimited.live_bytes
    text = (
        f"reserved {outcome.reserved_bytes / GIB:6.2f} GiB ({share:.3f} of the live peak); "
        f"in a warm step Berth spills {outcome.spilled_bytes / GIB:5.2f} GiB "
        f"and waits {outcome.host_waits:.1f} times"
    )
    if stand_in.is_active():
        return text
    return f"{text}; it takes {outcome.seconds * 1000:.1f} ms ({outcome.seconds / unlimited.seconds:.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    print(device_name())
    for name in parser.parse_args().workloads or WORKLOADS:
        unlimited = in_new_process(run, name, "paged")
        live = unlimited.live_bytes
        made = 1 - unlimited.lasting_bytes / live
        print(f"{name}: live {live / GIB:.2f} GiB, of which a step makes {made:.2f}")
        print(f"  {'no limit':12} {describe(unlimited, unlimited)}", flush=True)
        tiered = in_new_process(run, name, f"tiered:capacity={int(SHARE * live)}")
        print(f"  {'tiered':12} {describe(tiered, unlimited)}", flush=True)
        print(
            f"  {'save_on_cpu':12} {describe(in_new_process(run, name, 'paged', True), unlimited)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
