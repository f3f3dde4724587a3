"""Berth under PyTorch and NumPy, beside other allocators.

Each allocator has a process of its own. They take the same step in turn, so that all meet the same machine.
"""

import argparse
import ctypes.util
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from workloads import WORKLOADS

WARM_STEPS = 3
# It keeps all that is freed, in place of a system call for each large block.
TUNED_GLIBC = f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={1 << 40}"


class Contender:
    def __init__(self, arguments: list[str], runner: Sequence[str] = (), **environment: str) -> None:
        self.process = subprocess.Popen(
            [sys.executable, *runner, Path(__file__).with_name("workloads.py"), *arguments],
            env={**os.environ, **environment},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
        )
        self.seconds: list[float] = []
        self.peak_kibibytes = 0

    def step(self) -> None:
        assert self.process.stdin
        assert self.process.stdout
        self.process.stdin.write("\n")
        seconds, peak = self.process.stdout.readline().split()
        self.seconds.append(float(seconds))
        self.peak_kibibytes = int(peak)
        # OpenMP's threads spin for a while after their work, which would slow the next process.
        time.sleep(0.25 if self.has_loaded("libtorch") else 0)

    def has_loaded(self, library: str) -> bool:
        return library in Path(f"/proc/{self.process.pid}/maps").read_text()


def take_turns(everyone: list[Contender], steps: int) -> None:
    for _ in range(WARM_STEPS + steps):
        for contender in random.sample(everyone, len(everyone)):
            contender.step()


def quartiles_of_ratio(one: Contender, other: Contender) -> str:
    """Of the times of the same steps."""
    pairs = zip(one.seconds[WARM_STEPS:], other.seconds[WARM_STEPS:], strict=True)
    low, middle, high = statistics.quantiles(first / second for first, second in pairs)
    return f"{middle:.2f} ({low:.2f} to {high:.2f})"


def measure(workload: str, policy: str, steps: int) -> None:
    tcmalloc = ctypes.util.find_library("tcmalloc_minimal") or sys.exit("tcmalloc is not installed")
    ours = Contender([workload, policy])
    peers = {
        "default": Contender([workload]),
        "tcmalloc": Contender([workload], LD_PRELOAD=tcmalloc),
        "tuned glibc": Contender([workload], GLIBC_TUNABLES=TUNED_GLIBC),
    }
    everyone = [ours, *peers.values()]
    take_turns(everyone, steps)
    if not peers["tcmalloc"].has_loaded("tcmalloc"):
        sys.exit("tcmalloc was not loaded")
    for contender in everyone:
        contender.process.communicate()

    mean = statistics.mean(ours.seconds[WARM_STEPS:])
    print(f"{workload}: {policy} takes {mean:.3f} s a step, and {ours.peak_kibibytes >> 10} MiB")
    for name, peer in peers.items():
        memory = ours.peak_kibibytes / peer.peak_kibibytes
        print(f"  over {name:12} speed {quartiles_of_ratio(peer, ours)}, peak RSS {memory:.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--policy", default="paged")
    parser.add_argument("--steps", type=int, default=20)
    arguments = parser.parse_args()
    for workload in arguments.workloads or WORKLOADS:
        measure(workload, arguments.policy, arguments.steps)


if __name__ == "__main__":
    main()
