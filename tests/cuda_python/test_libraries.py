"""torch.compile's reduce-overhead mode, and Hugging Face's Trainer."""

import tempfile

import stand_in
import torch
from marks import with_a_device
from tensors import MIB, POLICIES, empty, limit_to, run_under, same_as_natively

import berth

pytestmark = with_a_device


def count_calls(owner, name, counts):
    original = getattr(owner, name)

    def counted(*arguments, **options):
        counts[name] = counts.get(name, 0) + 1
        return original(*arguments, **options)

    setattr(owner, name, counted)


def values_of(tensor):
    return None if stand_in.is_active() else tensor.tolist()


def reduce_overhead_captures_replays_and_restores():
    counts, results = {}, []
    count_calls(torch.cuda.CUDAGraph, "capture_end", counts)
    count_calls(torch.cuda.CUDAGraph, "replay", counts)
    count_calls(torch._C, "_cuda_setCheckpointPoolState", counts)
    torch.manual_seed(1)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU()).cuda()
    first, left, right = (
        torch.compile(part, mode="reduce-overhead", dynamic=False)
        for part in (model, lambda x: (x * 2).sum(), lambda x: (x - 3).mean())
    )
    # A branch that is first taken after a replay needs a checkpoint.
    for second in [left] * 3 + [right] * 3 + [left, right]:
        torch.compiler.cudagraph_mark_step_begin()
        model.zero_grad()
        loss = second(first(torch.ones(4, 8, device="cuda")))
        loss.backward()
        results.append((values_of(loss), values_of(model[0].bias.grad)))
        torch.cuda.empty_cache()
    assert min(counts[name] for name in ("capture_end", "replay", "_cuda_setCheckpointPoolState")) > 0
    return counts, results


def the_trainer_finds_its_batch_size():
    import transformers

    limit_to(700 * MIB)
    transformers.set_seed(1)
    shape = {"n_layer": 1, "n_embd": 32, "n_head": 2, "vocab_size": 100, "bos_token_id": 0, "eos_token_id": 0}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**shape))

    def take_memory_by_the_batch(module, arguments, inputs):
        empty(len(inputs["input_ids"]) * 180 * MIB)
        torch.cuda.empty_cache()  # Or PyTorch's own allocator may split that segment, and then fail.

    model.register_forward_pre_hook(take_memory_by_the_batch, with_kwargs=True)
    rows = [{"input_ids": torch.arange(16), "labels": torch.arange(16)}] * 32
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder, max_steps=3, auto_find_batch_size=True, skip_memory_metrics=False, save_strategy="no"
        )
        arguments._n_gpu = 1  # With more it would need NCCL.
        trainer = transformers.Trainer(model, arguments, train_dataset=rows)
        outcome = trainer.train()
    assert trainer._train_batch_size == 3
    assert outcome.metrics["train_mem_gpu_peaked_delta"] > 200 * MIB
    return (
        outcome.global_step,
        trainer._train_batch_size,
        values_of(torch.tensor(round(outcome.training_loss, 3))),
    )


test_same_as_natively = same_as_natively(
    reduce_overhead_captures_replays_and_restores, the_trainer_finds_its_batch_size
)


def sleep_between_compiled_steps():
    memory = berth.current("cuda")
    with memory.pool("weights"):
        model = torch.nn.Linear(8, 8).cuda()
    compiled, inputs = torch.compile(model, mode="reduce-overhead"), torch.ones(4, 8).cuda()
    with torch.no_grad():
        expected = values_of(model(inputs))
        for _ in range(4):
            result = compiled(inputs)
            before = result.cpu()
            memory.sleep()
            memory.wake()
            assert result.cpu().view(torch.int32).equal(before.view(torch.int32))
            assert expected is None or torch.allclose(before, torch.tensor(expected), atol=1e-3)


def test_a_compiled_model_and_its_result_outlast_a_sleep():
    run_under(POLICIES[0], sleep_between_compiled_steps)
