"""PyTorch and CuPy run on the stand-in, and it stays strict under them."""

import ctypes
import os
import subprocess
import sys
import tempfile
from unittest import mock

import pytest
import stand_in
import torch
from forked import run_forked
from marks import with_the_stand_in

pytestmark = with_the_stand_in

MIB = 1 << 20
GIB = 1 << 30
STATUS_AFTER_REFUSAL = 70


def use_expandable_segments():
    torch._C._accelerator_setAllocatorSettings("expandable_segments:True")


def empty(size, device=0):
    return torch.empty(size, dtype=torch.uint8, device=device)


def make_llama(**sizes):
    from transformers import LlamaConfig, LlamaForCausalLM

    with torch.device("cuda"):
        return LlamaForCausalLM._from_config(LlamaConfig(**sizes), dtype=torch.bfloat16)


def train(model, length):
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for _ in range(2):
        tokens = torch.randint(model.config.vocab_size, (1, length), device="cuda")
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def a_model_trains_and_decodes():
    model = make_llama(num_hidden_layers=2, hidden_size=128, intermediate_size=256, num_attention_heads=4)
    train(model, 64)
    prompt = torch.ones(2, 8, dtype=torch.long).cuda()
    # A kernel decides when to stop, and kernels do nothing.
    with mock.patch.object(model, "_has_unfinished_sequences", side_effect=[True] * 5 + [False]):
        assert model.eval().generate(prompt, max_new_tokens=5).shape == (2, 13)
    assert stand_in.used(0) == torch.cuda.memory_reserved()


def llama_7b_trains_on_addresses_alone():
    stand_in.set_device_bytes(80 * GIB)
    stand_in.keep_addresses_only()
    use_expandable_segments()
    train(make_llama(), 512)
    assert stand_in.peak(0) == torch.cuda.max_memory_reserved() > 50 * GIB
    assert not torch.ones(9).cuda().cpu().any()


def libraries_take_their_place_in_the_stream():
    x = torch.ones(2, 3, 8, 8).cuda()
    convolution, normalisation = torch.nn.Conv2d(3, 3, 3).cuda(), torch.nn.BatchNorm2d(3).cuda()
    operations = {
        "cudaLaunchKernel": x.relu,
        "cuLaunchKernel": x.erfinv,  # PyTorch compiles it when it is first used.
        "cublasLtMatmul": lambda: torch.addmm(x[0, 0, 0], x[0, 0], x[0, 0]),
        "cublasSdot_v2": lambda: x[0, 0, 0] @ x[0, 0, 0],
        "cudnnBackendExecute": lambda: convolution(x),
        "cudnnBatchNormalizationForwardTrainingEx": lambda: normalisation(x),
    }
    torch.cuda.set_stream(torch.cuda.Stream())
    for function, operation in operations.items():
        before = stand_in.calls(function)
        operation()
        assert stand_in.calls(function) > before, function
        assert not stand_in.is_idle(0)
        torch.cuda.current_stream().synchronize()
        assert stand_in.is_idle(0)


def a_missing_fence_shows():
    ones = torch.ones(9).cuda()
    target = torch.zeros(9).cuda()
    with torch.cuda.stream(torch.cuda.Stream()):
        target.copy_(ones)
        copied = torch.cuda.current_stream().record_event()
    assert not target.cpu().any()
    copied.wait()
    assert target.cpu().all()


def pageable_memory_is_read_during_the_call():
    source = torch.ones(9)
    target = source.to("cuda", non_blocking=True)
    source.zero_()
    assert target.cpu().all()


def pinned_memory_is_read_late():
    source = torch.ones(9).pin_memory()
    target = source.to("cuda", non_blocking=True)
    source.zero_()
    assert not target.cpu().any()


def a_stream_runs_its_lag_behind_the_host():
    stand_in.set_lag(3)
    x = empty(9)
    event = torch.cuda.current_stream().record_event()
    for _ in range(3):
        assert not event.query()
        x.add_(1)
    assert event.query()
    stand_in.set_lag(None)
    event.record()
    for _ in range(100):
        x.add_(1)
    assert not event.query()


def record_stream_holds_a_block_until_that_stream_has_run():
    side = torch.cuda.Stream()
    block = empty(20 * MIB)
    address = block.data_ptr()
    block.record_stream(side)
    del block
    other = empty(20 * MIB)
    assert other.data_ptr() != address
    side.synchronize()
    assert empty(20 * MIB).data_ptr() == address


def pytorch_runs_out_of_memory_and_goes_on():
    stand_in.hold(0, 614 * MIB)
    assert torch.cuda.mem_get_info() == (410 * MIB, GIB)
    empty(300 * MIB).zero_()
    with pytest.raises(torch.OutOfMemoryError):
        empty(500 * MIB)
    assert stand_in.used(0) == 0
    assert empty(400 * MIB).data_ptr() % 512 == 0
    assert (stand_in.peak(0), stand_in.peak(1)) == (400 * MIB, 0)


def expandable_segments_run_out_of_memory_and_go_on():
    use_expandable_segments()
    pytorch_runs_out_of_memory_and_goes_on()
    assert stand_in.calls("cuMemUnmap") > 0


def each_call_counts_once():
    torch.cuda.init()
    memory_calls = stand_in.memory_calls()
    empty(MIB)
    torch.cuda.empty_cache()
    assert stand_in.memory_calls() == memory_calls + 2
    assert stand_in.host_waits() == 0
    torch.cuda.synchronize()
    torch.cuda.current_stream().synchronize()
    torch.cuda.current_stream().record_event().synchronize()
    assert stand_in.host_waits() == 3


def a_reset_frees_memory_and_the_runtime_starts_again():
    runtime, pointer = ctypes.CDLL(None), ctypes.c_void_p()
    for _ in range(2):
        assert runtime.cudaMalloc(ctypes.byref(pointer), ctypes.c_size_t(MIB)) == 0
        assert stand_in.used(0) == MIB
        assert runtime.cudaDeviceReset() == 0
        assert stand_in.used(0) == 0
    assert runtime.cudaFree(pointer) != 0
    assert stand_in.take_refusals() == 1


def cupy_copies_between_streams_and_devices():
    import cupy
    import numpy

    first = cupy.asarray(numpy.arange(9))
    with cupy.cuda.Stream() as stream:
        second = cupy.empty_like(first)
        second.data.copy_from_device_async(first.data, first.nbytes, stream)
    stream.synchronize()
    with cupy.cuda.Device(1):
        third = cupy.empty_like(second)
        third.data.copy_from_device(second.data, second.nbytes)
        assert third.get().tolist() == list(range(9))
    assert torch.from_dlpack(first).tolist() == list(range(9))
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(2 * GIB, cupy.uint8)


def cupy_takes_another_allocator():
    import cupy

    cupy.cuda.set_allocator(lambda size: cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0))
    array = cupy.empty(1000, cupy.uint8)
    assert stand_in.used(0) == 1000
    del array
    assert stand_in.used(0) == 0


def a_graph_copies_at_each_replay():
    source, target = (empty(12 * MIB)[:9] for _ in range(2))  # Each has a segment to itself.
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph):
        between = source.clone()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            target.copy_(between)
        torch.cuda.current_stream().wait_stream(side)
    for value in (1, 2):
        source.copy_(torch.full((9,), value))
        graph.replay()
        assert target.tolist() == [value] * 9
    del source, target
    torch.cuda.empty_cache()
    with pytest.raises(RuntimeError):
        graph.replay()
    assert stand_in.take_refusals() == 1


def cupy_replays_a_graph():
    import cupy
    import numpy

    with cupy.cuda.Stream(non_blocking=True) as stream:
        source = cupy.asarray(numpy.arange(9))
        target = cupy.empty_like(source)
        stream.begin_capture()
        target.data.copy_from_device_async(source.data, source.nbytes, stream)
        stream.end_capture().launch()
        assert target.get().tolist() == list(range(9))


def a_compiled_model_trains_by_graphs():
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=folder, TORCHINDUCTOR_COMPILE_THREADS="1")
        layers = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU()).cuda()
        model = torch.compile(layers, mode="reduce-overhead")
        for _ in range(3):
            model(torch.ones(4, 8).cuda()).sum().backward()
            model.zero_grad()
    assert stand_in.calls("cudaGraphLaunch") >= 2


def a_device_can_be_hidden():
    stand_in.set_device_count(1)
    assert torch.cuda.device_count() == 1
    torch.cuda.init()
    assert torch.cuda.device_count() == 1


@pytest.mark.parametrize(
    "case",
    [
        a_model_trains_and_decodes,
        llama_7b_trains_on_addresses_alone,
        libraries_take_their_place_in_the_stream,
        a_missing_fence_shows,
        pageable_memory_is_read_during_the_call,
        pinned_memory_is_read_late,
        a_stream_runs_its_lag_behind_the_host,
        record_stream_holds_a_block_until_that_stream_has_run,
        pytorch_runs_out_of_memory_and_goes_on,
        expandable_segments_run_out_of_memory_and_go_on,
        each_call_counts_once,
        a_reset_frees_memory_and_the_runtime_starts_again,
        cupy_copies_between_streams_and_devices,
        cupy_takes_another_allocator,
        a_graph_copies_at_each_replay,
        cupy_replays_a_graph,
        a_compiled_model_trains_by_graphs,
        a_device_can_be_hidden,
    ],
)
def test_with_no_refusal(case):
    run_forked(case)


def copy_to_second_device(is_expandable, can_be_peers):
    stand_in.set_can_be_peers(can_be_peers)
    if is_expandable:
        use_expandable_segments()
    target = empty(9, device=1)
    was_open = stand_in.can_reach(0, target.data_ptr())
    target.copy_(torch.arange(9, dtype=torch.uint8).cuda())
    return target.tolist(), was_open, stand_in.can_reach(0, target.data_ptr())


@pytest.mark.parametrize("is_expandable", [False, True])
@pytest.mark.parametrize("can_be_peers", [False, True])
def test_a_copy_between_devices_opens_memory_to_a_peer(is_expandable, can_be_peers):
    outcome = run_forked(copy_to_second_device, is_expandable, can_be_peers)
    assert outcome == (list(range(9)), False, can_be_peers)


def answer_through_a_tensor(pipe):
    tensor = pipe.recv()
    tensor.copy_(tensor.cpu() + 1)
    torch.cuda.synchronize()
    pipe.send(stand_in.used(0))
    pipe.recv()
    pipe.send(tensor.tolist())


def share_a_tensor():
    context = torch.multiprocessing.get_context("spawn")
    pipe, other_end = context.Pipe()
    process = context.Process(target=answer_through_a_tensor, args=(other_end,), daemon=True)
    process.start()
    other_end.close()
    tensor = torch.arange(9).cuda()[6:]
    pipe.send(tensor)
    assert pipe.recv() == 0
    assert tensor.tolist() == [7, 8, 9]
    tensor.copy_(torch.arange(3))
    torch.cuda.synchronize()
    pipe.send(None)
    assert pipe.recv() == [0, 1, 2]
    process.join()
    assert process.exitcode == 0


def test_two_processes_see_each_others_writes_to_a_tensor():
    run_forked(share_a_tensor)


def swallow_the_error_of_a_dead_stream():
    import cupy

    stand_in.set_reuses_streams(False)
    dead = cupy.cuda.Stream().ptr
    with cupy.cuda.Stream(), pytest.raises(cupy.cuda.runtime.CUDARuntimeError):
        cupy.cuda.runtime.streamSynchronize(dead)


def test_a_refusal_fails_a_forked_worker():
    run_forked(swallow_the_error_of_a_dead_stream, status=STATUS_AFTER_REFUSAL)


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)


def test_a_refusal_fails_the_process_with_its_message():
    result = run_python("import ctypes; ctypes.CDLL(None).cudaEventDestroy(ctypes.c_void_p(4096))")
    assert result.returncode == STATUS_AFTER_REFUSAL
    assert result.stderr.endswith("refusals: 1; the last: cudaEventDestroy: a dead event\n")


def test_the_controls_can_be_imported_without_the_stand_in():
    result = run_python("import stand_in; print(stand_in.is_active())", LD_PRELOAD="", LD_LIBRARY_PATH="")
    assert result.stdout == "False\n"
