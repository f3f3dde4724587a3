"""Recordings on CUDA have stacks, steps and categories."""

import subprocess
import sys

from marks import with_a_device

import berth

pytestmark = with_a_device

TRAINING = """
import berth, sys, torch
def train():
    model = torch.nn.Linear(1024, 1024, bias=False).cuda()
    optimizer, kept = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9), []
    for _ in range(8):
        output = model(torch.empty(256, 1024, device="cuda"))
        output.sum().backward()
        optimizer.step()
        kept.append(output.detach().clone())
if sys.argv[1:]:
    torch.cuda.init()
    with berth.record(sys.argv[1]):
        train()
else:
    train()
"""


def inspect_after(tmp_path, words, recording):
    (tmp_path / "train.py").write_text(TRAINING)
    subprocess.run([sys.executable, *words], cwd=tmp_path, check=True, timeout=300)
    found = berth.inspect(tmp_path / recording)
    assert (found["steps"], found["leaks"][0]["bytes_per_step"]) == (8, 1 << 20)
    assert "train.py:10 train" in found["leaks"][0]["stack"][0]
    categories = {group["name"]: group["bytes_at_peak"] for group in found["by_category"]}
    assert (categories["parameters"], categories["optimizer state"]) == (4 << 20, 4 << 20)
    return found, categories


def test_a_recorded_run_names_the_line_also_for_autograds_own_thread(tmp_path):
    words = ["-m", "berth", "run", "--device", "cuda", "--record", "run.csv", "train.py"]
    found, categories = inspect_after(tmp_path, words, "run.cuda0.csv")
    assert categories["gradients"] == 4 << 20
    assert any(site["name"].endswith("train.py:8 train > MmBackward0") for site in found["by_call_site"])


def test_a_with_block_records_under_either_allocator(tmp_path):
    for runner in ([], ["-m", "berth", "run", "--device", "cuda"]):
        inspect_after(tmp_path, [*runner, "train.py", "part.pickle"], "part.pickle")
