"""Whole jobs under `berth run`, beside glibc, jemalloc and tcmalloc: their time, peak memory and idle memory.

Memory is the sum of the proportional set sizes of the job's processes, so a shared page counts once.
"""

import argparse
import contextlib
import ctypes.util
import os
import random
import select
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from jobs import JOBS

SECONDS_BETWEEN_SAMPLES = 0.05
PRELOADED = {"jemalloc": "jemalloc", "tcmalloc": "tcmalloc_minimal"}


class Result(NamedTuple):
    seconds: float
    peak_mebibytes: float
    idle_mebibytes: float


def mebibytes_in(file: str, field: str) -> float:
    return int(Path(file).read_text().split(f"\n{field}:")[1].split()[0]) / 1024


def mebibytes_of_tree(process: int) -> float:
    total = 0.0
    with contextlib.suppress(OSError, IndexError):  # A worker may end at any time.
        total += mebibytes_in(f"/proc/{process}/smaps_rollup", "Pss")
        for children in Path(f"/proc/{process}/task").glob("*/children"):
            total += sum(mebibytes_of_tree(int(child)) for child in children.read_text().split())
    return total


def run(job: str, allocator: str, arguments: argparse.Namespace) -> Result:
    environment = dict(os.environ)
    if allocator in PRELOADED:
        library = ctypes.util.find_library(PRELOADED[allocator])
        environment["LD_PRELOAD"] = library or sys.exit(f"{allocator} is not installed")
    berth = ["-m", "berth", "run", "--policy", arguments.policy] if allocator == "berth" else []
    command = [sys.executable, *berth, str(Path(__file__).with_name("jobs.py")), job, str(arguments.scale)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True) as process:
        assert process.stdout
        peak = 0.0
        while not select.select([process.stdout], [], [], SECONDS_BETWEEN_SAMPLES)[0]:
            peak = max(peak, mebibytes_of_tree(process.pid))
        seconds = float(process.stdout.readline() or sys.exit(f"{job} failed under {allocator}"))
        if allocator in PRELOADED and allocator not in Path(f"/proc/{process.pid}/maps").read_text():
            sys.exit(f"{allocator} was not loaded")
        # Samples miss a brief peak, but the kernel keeps that of each process.
        peak = max(peak, mebibytes_in(f"/proc/{process.pid}/status", "VmHWM"))
        time.sleep(arguments.idle)
        return Result(seconds, peak, mebibytes_of_tree(process.pid))


def measure(job: str, arguments: argparse.Namespace) -> None:
    runs: dict[str, list[Result]] = {name: [] for name in ("glibc", *PRELOADED, "berth")}
    for _ in range(arguments.runs):
        for allocator in random.sample(list(runs), len(runs)):
            runs[allocator].append(run(job, allocator, arguments))
    medians = {
        name: Result(*map(statistics.median, zip(*results, strict=True))) for name, results in runs.items()
    }
    print(f"{job:24} {'seconds':>9} {'peak MiB':>9} {'idle MiB':>9}")
    for name, result in medians.items():
        print(f"  {name:22} {result.seconds:9.2f} {result.peak_mebibytes:9.0f} {result.idle_mebibytes:9.0f}")
    ours = medians.pop("berth")
    ratios = [own / min(others) for own, *others in zip(ours, *medians.values(), strict=True)]
    print(f"  {'berth over the best':22}", *(f"{ratio:9.2f}" for ratio in ratios), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--policy", default="paged")
    parser.add_argument("--runs", type=int, default=3, help="of each job under each allocator")
    parser.add_argument("--idle", type=float, default=15, help="the seconds until idle memory is read")
    parser.add_argument("--scale", type=float, default=1, help="shrinks or grows the jobs")
    arguments = parser.parse_args()
    for job in arguments.jobs or JOBS:
        measure(job, arguments)


if __name__ == "__main__":
    main()
