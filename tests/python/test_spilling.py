import ctypes
import json
import os
import platform
from pathlib import Path

import pytest
import spilling_cases

import berth

RUN = ("-m", "berth", "run")
EXAMPLE = Path(__file__).parents[2] / "examples/larger_than_memory.py"
MIB = 1 << 20
USERFAULTFD, USER_MODE_ONLY = 323 if platform.machine() == "x86_64" else 282, 1

pytestmark = pytest.mark.skipif(
    ctypes.CDLL(None).syscall(USERFAULTFD, USER_MODE_ONLY | os.O_CLOEXEC) < 0,
    reason="this system forbids userfaultfd",
)


@pytest.mark.parametrize("case", [case.__name__ for case in spilling_cases.CASES])
def test_case(python, case):
    python("", spilling_cases.__file__, case)


def test_the_example_runs_in_a_third_and_its_recording_predicts_that(python, tmp_path):
    def run(*flags):
        result = python("", *RUN, "--json", "out.json", *flags, EXAMPLE)
        return result, json.loads((tmp_path / "out.json").read_text())

    plain, unlimited = run("--record", "run.csv")
    tight, limited = run("--policy", "tiered:capacity=256MiB")
    assert tight.stdout == plain.stdout
    assert "host spilled" in tight.stderr
    assert "spilled" not in plain.stderr
    (figures,) = limited["allocators"]
    assert figures["peak_reserved_bytes"] <= 256 * MIB < figures["peak_live_bytes"] / 3
    assert (figures["missed_uses"], figures["spill_wait_seconds"] > 0) == (0, True)
    saved = unlimited["peak_resident_bytes"] - limited["peak_resident_bytes"]
    assert saved > 0.95 * (figures["peak_live_bytes"] - 256 * MIB)

    predicted = berth.replay(tmp_path / "run.csv", "tiered", capacity="256MiB")
    for key in ("spilled_bytes", "restored_bytes"):
        assert predicted[key] == pytest.approx(figures[key], rel=0.1)
    advice = berth.compare(tmp_path / "run.csv", policy=["paged", "tiered"], capacity="256MiB")["advice"]
    assert "fits in 256.00 MiB only with tiered" in advice


def test_the_summary_counts_missed_uses(python):
    code = """
        import torch
        tensors = [torch.ones(1 << 20) for _ in range(20)]
        print(tensors[0].numpy().sum(), tensors[0].sum().item())
    """
    result = python(code, *RUN, "--policy", "tiered:capacity=32MiB", "{script}")
    assert result.stdout == "1.048576e+06 1048576.0\n"
    assert "with no checksum" in result.stderr
