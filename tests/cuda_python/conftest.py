"""These tests run on PyTorch's CUDA build, over the stand-in driver or on a GPU."""

import sys
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tensors")
sys.path.insert(0, str(Path(__file__).parents[2] / "tools/python/benchmarks/cuda"))
