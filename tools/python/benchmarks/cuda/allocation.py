"""Times an allocation and its free through PyTorch's CUDA allocator, natively and under Berth.

The loop is in C++, since a call from Python takes several times as long as either. The two take turns.
"""

import argparse
import ctypes
import statistics
from pathlib import Path

import torch
from contenders import device_name, in_new_process, use

from berth._torch_shim import build_and_load

KIB, MIB = 1 << 10, 1 << 20
# The sizes, and how many blocks are live.
PATTERNS = {
    "4 KiB": ([4 * KIB], 1),
    "4 MiB": ([4 * MIB], 1),
    "mixed": ([3 * MIB, 512, 96 * KIB, 12 * MIB, 4 * KIB, 768 * KIB, 3 * MIB, 24 * KIB, MIB, 256], 64),
}
PAIRS = 20_000
SAMPLES = 15


def time_patterns(allocator: str, on_side_stream: bool) -> dict[str, float]:
    use(allocator, on_side_stream)
    torch.cuda.init()
    loop = build_and_load(Path(__file__).with_name("allocation_loop.cpp"), ["-ltorch_cpu"]).time_allocations
    loop.restype = ctypes.c_double
    loop.argtypes = [ctypes.c_void_p, *[ctypes.c_size_t] * 3]
    times = {}
    for name, (sizes, live) in PATTERNS.items():
        arguments = (ctypes.c_size_t * len(sizes))(*sizes), len(sizes), live, PAIRS // len(sizes)
        times[name] = statistics.median(loop(*arguments) for _ in range(SAMPLES))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policy", default="paged")
    parser.add_argument("--turns", type=int, default=7)
    arguments = parser.parse_args()
    print(f"{device_name()}. Nanoseconds for an allocation and its free.")
    for on_side_stream in (False, True):
        turns = [
            [in_new_process(time_patterns, name, on_side_stream) for name in ("native", arguments.policy)]
            for _ in range(arguments.turns)
        ]
        for pattern in PATTERNS:
            native, ours = (statistics.median(turn[side][pattern] for turn in turns) for side in (0, 1))
            print(
                f"  {'side' if on_side_stream else 'default':7} stream, {pattern}: native {native:5.0f}, "
                f"{arguments.policy} {ours:5.0f}, ratio {ours / native:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
