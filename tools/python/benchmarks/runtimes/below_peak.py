"""Unchanged jobs under `tiered`, beside the same jobs with no limit, gradient checkpointing and accelerate.

Each contender has a process of its own. It takes each step in turn with one that has no limit, so that both
meet the same machine.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from below_peak_jobs import JOBS

# The first steps make the optimizer's state and the spill file.
WARM_STEPS = 2
# Each process is idle while the other takes its step.
BACKEND = "host:idle_ms=never"
LEAST_SHARES = {"gpt2": 0.3, "resnet50": 0.4, "generation": 0.4}


class Contender:
    def __init__(self, job: str, policy: str | None, *way: str) -> None:
        berth = ["-m", "berth", "run", "--backend", BACKEND, "--policy", policy] if policy else []
        self.process = subprocess.Popen(
            [sys.executable, *berth, Path(__file__).with_name("below_peak_jobs.py"), job, *way],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            bufsize=1,
        )
        self.answers: list[dict[str, Any]] = []

    def step(self) -> None:
        assert self.process.stdin
        assert self.process.stdout
        self.process.stdin.write("\n")
        self.answers.append(
            json.loads(self.process.stdout.readline() or sys.exit(self.process.communicate()[1]))
        )
        time.sleep(0.25)  # OpenMP's threads spin for a while, which would slow the next process.

    def each(self, key: str) -> list[Any]:
        return [answer[key] for answer in self.answers]

    def per_warm_step(self, key: str) -> float:
        values = [answer.get(key, 0) for answer in self.answers]
        return float(values[-1] - values[WARM_STEPS - 1]) / (len(values) - WARM_STEPS)


def race(label: str, job: str, steps: int, policy: str | None, *way: str) -> dict[str, Any]:
    """Prints the contender's row, and returns its last answer."""
    both = own, unlimited = Contender(job, policy, *way), Contender(job, "paged")
    for step in range(WARM_STEPS + steps):
        for contender in both[:: 1 if step % 2 else -1]:
            contender.step()
    for contender in both:
        contender.process.communicate()
    ratios = [
        ours / theirs for ours, theirs in zip(own.each("seconds"), unlimited.each("seconds"), strict=True)
    ]
    low, middle, high = statistics.quantiles(ratios[WARM_STEPS:], method="inclusive")
    spilled, restored, disk = (own.per_warm_step(key) / 2**20 for key in ("spilled", "restored", "disk"))
    cache = (
        f"{1 - min(1, disk / restored):.0%} from the page cache"
        if restored
        else f"{disk:.0f} MiB from the disk"
    )
    results = "equal" if own.each("result") == unlimited.each("result") else "differ"
    print(
        f"  {label:38} {middle:5.3f} ({low:.2f} to {high:.2f}) {own.answers[-1]['resident'] >> 20:9} "
        f"{spilled:8.0f} {restored:9.0f}  {results:7}  {cache}",
        flush=True,
    )
    return own.answers[-1] | {"unlimited_seconds": statistics.median(unlimited.each("seconds")[WARM_STEPS:])}


def measure(job: str, steps: int, rows: list[str]) -> None:
    probe = Contender(job, "tiered")  # It counts mapped weights as live.
    for _ in range(WARM_STEPS):
        probe.step()
    probe.process.communicate()
    live = probe.answers[-1]["live"]
    print(f"{job}: the live peak is {live >> 20} MiB, and a step takes {probe.answers[-1]['seconds']:.2f} s")
    print(f"  {'':38} {'time beside paged':20} {'RSS, MiB':>9} {'spilled':>8} {'restored':>9}  results")

    def tiered(label: str, capacity: float) -> None:
        race(f"tiered {label}", job, steps, f"tiered:capacity={int(capacity)}")

    if "plain" in rows:
        race("PyTorch's own allocator", job, steps, None)
    for row, share in (("roomy", 1.5), ("half", 0.5), ("least", LEAST_SHARES[job])):
        if row in rows:
            tiered(f"at {share} of the live peak", share * live)
    if "peer" in rows and job == "generation":
        race("accelerate's disk offload, at 0.5", job, steps, None, "offload", str(live // 2))
    elif "peer" in rows:
        peak = race("checkpointing, under paged", job, steps, "paged", "checkpointing")["live"]
        tiered(f"at its live peak, which is {peak / live:.2f}", peak)


def main() -> None:
    rows = ["plain", "roomy", "half", "least", "peer"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--row", action="append", choices=rows, help="default: all")
    arguments = parser.parse_args()
    for job in arguments.jobs or JOBS:
        measure(job, arguments.steps, arguments.row or rows)


if __name__ == "__main__":
    main()
