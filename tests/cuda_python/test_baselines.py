"""Berth's models of PyTorch's allocator, against the allocator itself."""

import contextlib
import csv
import gzip
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
import stand_in
from forked import run_forked
from marks import with_the_stand_in
from tensors import is_at_least

import berth

pytestmark = [
    with_the_stand_in,
    pytest.mark.skipif(not is_at_least("2.13"), reason="the models follow later versions"),
]

DEVICE_BYTES = 80 << 30
EXAMPLES = Path(__file__).parents[2] / "examples" / "traces"
WORKLOADS = {"serving": 300, "experts": 8, "streams": 40, "fragmentation": 4}  # With their steps.
TRACES = ["bert-infer-varlen", "resnet50-infer", *WORKLOADS]
SETTINGS = {"torch": "expandable_segments:False", "torch-expandable": "expandable_segments:True"}


@pytest.fixture(scope="module", params=TRACES)
def trace(request, tmp_path_factory):
    name = request.param
    if name not in WORKLOADS:
        return EXAMPLES / f"{name}.csv.gz"
    path = tmp_path_factory.mktemp("traces") / f"{name}.csv.gz"
    arguments = ["generate", name, "--size", "2GiB", "--steps", str(WORKLOADS[name]), "--output", path]
    subprocess.run([sys.executable, "-m", "berth", *arguments], check=True, capture_output=True)
    return path


def replay_in_pytorch(trace, policy, capacity):
    import torch

    torch._C._accelerator_setAllocatorSettings(SETTINGS[policy])
    stand_in.keep_addresses_only()
    stand_in.set_device_bytes(DEVICE_BYTES)
    stand_in.hold(0, DEVICE_BYTES - capacity)
    streams = defaultdict(torch.cuda.Stream)
    blocks = {}
    with gzip.open(trace, "rt") as file:
        # A block that another stream holds is live up to its `free`, so the other rows change nothing.
        for row in csv.DictReader(file):
            if row["op"] == "alloc":
                with contextlib.suppress(torch.OutOfMemoryError):
                    size, stream = int(row["bytes"]), streams[row["stream"]]
                    blocks[row["id"]] = torch.cuda.caching_allocator_alloc(size, 0, stream)
            elif row["op"] == "free" and row["id"] in blocks:
                torch.cuda.caching_allocator_delete(blocks.pop(row["id"]))
    return torch.cuda.memory_stats(), stand_in.peak(0)


@pytest.mark.parametrize("policy", SETTINGS)
def test_the_peak_is_the_same_with_room_to_spare(trace, policy):
    real, peak_in_driver = run_forked(replay_in_pytorch, trace, policy, DEVICE_BYTES)
    assert real["num_alloc_retries"] == 0
    assert (
        berth.replay(trace, policy)["peak_reserved_bytes"]
        == real["reserved_bytes.all.peak"]
        == peak_in_driver
    )


@pytest.mark.parametrize("policy", SETTINGS)
def test_the_peak_and_the_failures_are_the_same_when_memory_runs_out(trace, policy):
    roomy = berth.replay(trace, policy)
    capacity = (roomy["peak_live_bytes"] + roomy["peak_reserved_bytes"]) // 2
    model = berth.replay(trace, policy, capacity=capacity)
    real, _ = run_forked(replay_in_pytorch, trace, policy, capacity)
    assert real["num_alloc_retries"] > 0
    assert model["peak_reserved_bytes"] == real["reserved_bytes.all.peak"]
    assert model["failed_allocations"] == real["num_ooms"]
