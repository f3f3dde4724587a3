"""PyTorch on CUDA in less than its live peak. Patterns go by copies, since the stand-in runs no kernels."""

import threading

import pytest
import stand_in
import torch
from forked import run_forked
from marks import with_a_device, with_a_gpu
from tensors import MIB, empty, filled, is_all, is_at_least, run_under
from torch import nn

import berth

pytestmark = with_a_device

SIZES = [int(mebibytes * MIB) for mebibytes in (3, 0.3, 7, 2, 5.5, 1)] * 10
TIGHT = "tiered:capacity=96MiB"


class Witness(torch.autograd.Function):
    """Saves a tensor with a pattern, and a view of it. The backward pass copies both to the host."""

    @staticmethod
    def forward(context, link, number, copies):
        saved = filled(SIZES[number], number).clone()  # The copy on the device is enqueued late.
        context.save_for_backward(saved, saved[100:200])
        context.number, context.copies = number, copies
        return link.clone()

    @staticmethod
    def backward(context, gradient):
        whole, view = context.saved_tensors
        assert view.data_ptr() == whole.data_ptr() + 100
        context.copies[context.number] = whole.to("cpu", non_blocking=True)
        return gradient, None, None


def forward(copies):
    link = torch.zeros(1, device="cuda", requires_grad=True)
    for number in range(len(SIZES)):
        link = Witness.apply(link, number, copies)
    return link


def backward(link, copies, **options):
    copies.clear()
    link.backward(torch.ones_like(link), **options)
    torch.cuda.synchronize()
    assert [is_all(copies[number], number) for number in range(len(SIZES))] == [True] * len(SIZES)


def activations_return_intact_with_no_wait_in_a_warm_step():
    if stand_in.is_active():
        stand_in.set_lag(None)
    memory, copies = berth.current("cuda"), {}
    for _ in range(5):
        warm = memory.stats()
        backward(forward(copies), copies)
    last = memory.stats()
    excess = sum(SIZES) - 96 * MIB
    assert last.peak_reserved_bytes <= 96 * MIB
    assert excess < last.spilled_bytes - warm.spilled_bytes < 1.5 * excess
    assert last.host_waits == warm.host_waits
    assert last.live_bytes < MIB


def a_graph_can_be_kept_or_dropped_and_the_figures_still_work():
    memory, copies = berth.current("cuda"), {}
    torch.cuda.memory._record_memory_history()
    link = forward(copies)
    assert memory.stats().nonresident_bytes > 90 * MIB
    assert sum(segment["total_size"] for segment in torch.cuda.memory._snapshot()["segments"]) <= 96 * MIB
    assert torch.cuda.memory_stats()["reserved_bytes.all.peak"] <= 96 * MIB
    backward(link, copies, retain_graph=True)
    torch.cuda.empty_cache()
    backward(link, copies, retain_graph=True)
    empty(80 * MIB)
    del link
    assert (memory.stats().live_bytes < MIB, torch.cuda.memory_allocated() < MIB) == (True, True)


def another_thread_spills_too():
    copies, links = {}, []
    thread = threading.Thread(target=lambda: links.append(forward(copies)))
    thread.start()
    thread.join()
    backward(links[0], copies)


def what_the_program_holds_stays_and_the_error_says_so():
    held = []
    with pytest.raises(torch.OutOfMemoryError, match=r"CUDA out of memory.*spill_weights.*capacity=\d+MiB"):
        held.extend(torch.ones(MIB, device="cuda", requires_grad=True).exp() for _ in range(30))
    assert berth.current("cuda").stats().spilled_bytes == 0


def a_full_tier_raises():
    with pytest.raises(torch.OutOfMemoryError, match="'pinned' is full"):
        forward({})


def named_weights_load_and_train_in_less_than_their_size():
    memory = berth.current("cuda")
    model = nn.Sequential(*[nn.Linear(1024, 1024) for _ in range(40)])
    expected = [layer.weight.detach().clone() for layer in model]
    berth.torch.spill_weights(model, "cuda")
    assert memory.stats().nonresident_bytes > 60 * MIB
    with torch.no_grad():
        model[0].weight.copy_(expected[1])
        expected[0] = expected[1]
        for _ in range(3):
            assert all(
                torch.equal(layer.weight.cpu(), own) for layer, own in zip(model, expected, strict=True)
            )
    # Each is written once at most, but for the one that has changed.
    assert memory.stats().spilled_bytes <= 41 * 4 * MIB < memory.stats().restored_bytes
    if is_at_least("2.13"):
        with pytest.raises(RuntimeError, match="spill_weights"):
            model[0].weight.data_ptr()
    for options in ({"foreach": True}, {"fused": True}):
        optimizer = torch.optim.AdamW(model.parameters(), **options)
        for _ in range(2):
            model(torch.ones(8, 1024, device="cuda")).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    assert memory.stats().peak_live_bytes > 6 * memory.stats().peak_reserved_bytes

    checkpoint = optimizer.state_dict()
    checkpoint["state"] = {
        number: {name: value.cpu() for name, value in state.items()}
        for number, state in checkpoint["state"].items()
    }
    optimizer.load_state_dict(checkpoint)
    assert berth.torch.spill_weights(nn.LSTM(256, 256), "cuda").weight_hh_l0.data_ptr() != 0


@pytest.mark.parametrize(
    ("policy", "case"),
    [
        (TIGHT, activations_return_intact_with_no_wait_in_a_warm_step),
        (TIGHT, a_graph_can_be_kept_or_dropped_and_the_figures_still_work),
        (TIGHT + ",tiers=file", a_graph_can_be_kept_or_dropped_and_the_figures_still_work),
        (TIGHT, another_thread_spills_too),
        (TIGHT, what_the_program_holds_stays_and_the_error_says_so),
        (TIGHT + ",tiers=pinned@20MiB", a_full_tier_raises),
        (TIGHT, named_weights_load_and_train_in_less_than_their_size),
    ],
)
def test_case(policy, case):
    run_under(policy, case)


def two_steps():
    copies = {}
    for _ in range(2):
        backward(forward(copies), copies)
    return berth.current("cuda").stats().restored_bytes


def test_nothing_spills_with_room_and_a_recording_predicts_the_traffic(tmp_path):
    assert run_under(f"tiered:capacity=256MiB,record={tmp_path}/roomy.csv", two_steps) == 0
    run_under(f"paged:record={tmp_path}/paged.csv", two_steps)
    restored = run_under(TIGHT, two_steps)
    for name in ("roomy", "paged"):
        predicted = berth.replay(tmp_path / f"{name}.cuda0.csv", TIGHT)
        assert predicted["failed_allocations"] == 0
        assert predicted["restored_bytes"] == pytest.approx(restored, rel=0.15)


def losses():
    torch.manual_seed(1)
    model = nn.Sequential(*[layer for _ in range(40) for layer in (nn.Linear(256, 256), nn.GELU())]).cuda()
    optimizer, results = torch.optim.AdamW(model.parameters()), []
    for _ in range(4):
        loss = model(torch.randn(4096, 256, device="cuda")).square().mean()
        loss.backward()
        optimizer.step()
        results.append(loss.item().hex())
    return results


@with_a_gpu
def test_training_gives_the_same_bits():
    assert run_under("tiered:capacity=224MiB", losses) == run_under("native", losses)


def test_llama_trains_in_seven_tenths_of_its_live_peak():
    if not stand_in.is_active():
        pytest.skip("the benchmark of spilling runs this on a GPU")
    import spilling

    unlimited = run_forked(spilling.run, "llama-7b", "paged")
    assert unlimited.lasting_bytes == pytest.approx(unlimited.live_bytes / 2, rel=0.02)
    capacity = int(0.7 * unlimited.live_bytes)
    assert run_forked(spilling.run, "llama-7b", f"tiered:capacity={capacity}").reserved_bytes <= capacity
