import re
from pathlib import Path

import pytest
import torch

import berth
from berth import _torch_shim

MIB = 1 << 20
TRAINING = Path(__file__).with_name("training.py")


@pytest.fixture(autouse=True)
def compiled_and_then_uninstalled():
    _torch_shim.load()  # Or the first script to need it says that it is compiling.
    yield
    berth.torch.uninstall()


def test_losses_equal_the_default_allocators_bit_for_bit(python):
    expected = python("", TRAINING).stdout
    assert len(set(expected.split())) == 17
    for policy in ("paged", "caching:check=on"):
        result = python("", "-m", "berth", "run", "--policy", policy, TRAINING)
        assert result.stdout == expected
        summary = rf"berth: {policy} on host, under NumPy and PyTorch: peak live \d\d\..*\n.*resident.*\n"
        assert re.fullmatch(summary, "".join(re.findall("berth.*\n", result.stderr)))


def test_two_ranks_get_a_trace_each(python, tmp_path):
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    expected = python("", *launch, TRAINING).stdout
    result = python("", *launch, "-m", "berth", "run", "--record", "run.csv", TRAINING)
    assert sorted(result.stdout.splitlines()) == sorted(expected.splitlines())
    assert sorted(path.name for path in tmp_path.glob("*.csv")) == ["run.rank0.csv", "run.rank1.csv"]
    for rank in (0, 1):
        replayed = berth.replay(tmp_path / f"run.rank{rank}.csv", "paged")
        assert f"(rank {rank}): paged:record=run.rank{rank}.csv" in result.stderr
        assert f"peak live {berth.format_size(replayed['peak_live_bytes'])}" in result.stderr


def test_blocks_from_before_and_after_go_to_their_own_allocator(python):
    code = """
        import threading, time, berth, torch
        convolve = torch.nn.Conv2d(8, 8, 3).requires_grad_(False)
        older, packed = torch.randn(4, 8, 64, 64), torch.randn(1000).to_mkldnn()
        expected = convolve(older)
        memory = berth.torch.install()
        del packed
        ours, packed = convolve(older), torch.randn(1000).to_mkldnn()
        assert memory.owns(ours.data_ptr()) and torch.equal(ours, expected)
        berth.torch.uninstall()
        assert not memory.owns(convolve(older).data_ptr())
        ours.resize_(4 * ours.numel())
        del packed, ours
        assert (memory.stats().live_bytes, memory.stats().misuses) == (0, 0)

        assert berth.torch.install(memory) is memory
        torch.kept_until_exit = convolve(older), older.to_mkldnn()
        made = threading.Event()
        threading.Thread(target=lambda: (older + 1, made.set(), time.sleep(1000)), daemon=True).start()
        made.wait()
    """
    assert python(code).stderr == ""


def test_the_profiler_sees_berths_blocks():
    memory = berth.torch.install()
    with torch.profiler.profile(profile_memory=True) as profile:
        tensor = torch.empty(3 * MIB, dtype=torch.uint8)
        assert memory.owns(tensor.data_ptr())
        del tensor
    assert sorted(event.self_cpu_memory_usage for event in profile.events()) == [-3 * MIB, 3 * MIB]


def test_a_program_recovers_from_out_of_memory():
    memory = berth.torch.install("paged:capacity=64MiB")
    model = torch.nn.Conv2d(16, 16, 3)
    batch, messages = 256, []
    while True:
        try:
            model(torch.ones(batch, 16, 64, 64)).sum().backward()
            break
        except torch.OutOfMemoryError as error:
            messages.append(str(error))
            batch //= 2
    assert 8 <= batch < 256
    assert "of a capacity of 64.00 MiB" in messages[0]
    assert memory.stats().live_bytes < MIB


def test_a_tensor_may_stand_on_a_pin():
    memory = berth.make_allocator("host", "compacting")
    handle = memory.make_handle(8)
    with handle.pin() as pin:
        tensor = torch.from_dlpack(pin).view(torch.int32)
    tensor.fill_(1)
    assert handle.read() == bytes([1, 0, 0, 0] * 2)


def test_no_compiler_and_no_cuda_are_said_clearly(python, tmp_path):
    code = """
        import berth, pytest, torch
        with pytest.raises(berth.Error, match="Install g.., or set CXX"):
            berth.torch.install()
        with pytest.raises(berth.Error, match="not on 'meta'"):
            berth.torch.install(device="meta")
        if torch.version.cuda is None:
            with pytest.raises(berth.Error, match="without CUDA"):
                berth.torch.install(device="cuda")
    """
    python(code, CXX="no-such-compiler", BERTH_CACHE=str(tmp_path / "empty"))


def test_running_out_has_pytorchs_words_and_a_remedy_that_works_for_spawned_ranks(python):
    code = """
        import torch
        def rank(_):
            kept = [torch.ones(size) for size in (10, 300_000, 3_000_000)]
        if __name__ == "__main__":
            torch.multiprocessing.spawn(rank)
    """
    run = ("-m", "berth", "run", "--policy")
    failure = python(code, *run, "paged:capacity=12MiB", "{script}", status=1).stderr
    assert "OutOfMemoryError: DefaultCPUAllocator: can't allocate memory" in failure
    advised = failure.split("as in ")[1].split(".")[0]
    assert "peak live 12.59 MiB" in python(code, *run, f"paged:{advised}", "{script}").stderr
