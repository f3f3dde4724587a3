"""A trainer and a generator take turns in memory that holds only one of them.

With --processes each has a process of its own, as an inference server beside a training job has.
"""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import GPT2Config, GPT2LMHeadModel, StaticCache

import berth

CAPACITY = "224MiB"
CONFIG = GPT2Config(
    n_layer=4, n_embd=384, n_head=6, n_positions=512, vocab_size=4096, bos_token_id=0, eos_token_id=0
)
BATCH, LENGTH = 16, 16


class Trainer:
    def __init__(self, memory: berth.Allocator, device: str) -> None:
        self.memory = memory
        torch.manual_seed(0)
        with memory.pool("trainer"), torch.device(device):
            self.model = GPT2LMHeadModel(CONFIG).eval()  # No dropout, so every run gives the same losses.
        self.optimizer = torch.optim.AdamW(self.model.parameters(), foreach=False)
        memory.sleep("trainer")

    def take_turn(self, texts: list[list[int]], weights: Path) -> float:
        self.memory.wake("trainer")
        tokens = torch.tensor(texts, device=self.model.device)
        loss = self.model(tokens, labels=tokens).loss
        loss.backward()
        with self.memory.pool("trainer"):  # The optimizer makes its state in its first step.
            self.optimizer.step()
        self.optimizer.zero_grad()
        torch.save(self.model.state_dict(), weights)
        self.memory.sleep("trainer")
        return float(loss.detach())


class Generator:
    def __init__(self, memory: berth.Allocator, device: str) -> None:
        self.memory = memory
        with memory.pool("generator"), torch.device(device):
            self.model = GPT2LMHeadModel(CONFIG).eval()
        for buffer in self.model.buffers():  # Out of the pool, since a state dict may not restore them.
            buffer.data = buffer.data.clone()
        with memory.pool("cache"):
            self.cache = StaticCache(CONFIG, CONFIG.n_positions)
            head = CONFIG.n_embd // CONFIG.n_head
            self.cache.early_initialization(BATCH, CONFIG.n_head, head, torch.float32, self.model.device)
        self.sleep()

    def sleep(self) -> None:
        self.memory.sleep("generator", "cache", keep=False)  # New weights are coming, and new texts.

    def take_turn(self, weights: Path) -> list[list[int]]:
        self.memory.wake("generator")
        self.model.load_state_dict(torch.load(weights, "cpu", mmap=True))
        self.memory.wake("cache")
        tokens = torch.arange(BATCH, device=self.model.device)[:, None]
        with torch.no_grad():
            self.cache.reset()
            while tokens.shape[1] < LENGTH:
                logits = self.model(tokens[:, -1:], past_key_values=self.cache).logits
                tokens = torch.cat([tokens, logits.argmax(-1)], 1)
        self.sleep()
        texts: list[list[int]] = tokens.tolist()
        return texts


workers: dict[type, Any] = {}  # Those of this process.


def take_turn(kind: type, device: str, *arguments: Any) -> tuple[Any, int]:
    """Returns its result, and the most memory that it needed."""
    memory = berth.current(device) or berth.torch.install(f"paged:capacity={CAPACITY}", device)
    if kind not in workers:
        workers[kind] = kind(memory, device)
    memory.reset_peaks()
    result = workers[kind].take_turn(*arguments)
    memory.trim()  # The default pool's idle memory too, for the other process.
    return result, memory.stats().peak_reserved_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", action="store_true")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    kinds: list[type] = [Trainer, Generator]
    processes = {kind: ProcessPoolExecutor(1, spawn) for kind in kinds if options.processes}

    def run(kind: type, *arguments: Any) -> Any:
        turn = partial(take_turn, kind, options.device, *arguments)
        result, peak = processes[kind].submit(turn).result() if processes else turn()
        print(f"the {kind.__name__.lower()} needed {berth.format_size(peak)} of {CAPACITY}")
        return result

    with tempfile.TemporaryDirectory() as folder:
        weights = Path(folder, "weights.pt")
        texts = [list(range(first, first + LENGTH)) for first in range(BATCH)]
        for _ in range(3):
            print(f"loss {run(Trainer, texts, weights):.6f}")
            texts = run(Generator, weights)


if __name__ == "__main__":
    main()
