"""Pools that sleep, and blocks that grow in place."""

import gc
import io
import re
import signal
import threading
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import berth
from berth import _torch_shim

MIB = 1 << 20
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def memory():
    _torch_shim.load()
    yield berth.torch.install("paged:capacity=64MiB")
    berth.torch.uninstall()


def test_a_pretrained_model_and_its_cache_leave_the_process_and_generate_the_same_after_the_wake(python):
    python("""
        import gc, berth, torch
        from transformers import AutoModelForCausalLM, AutoTokenizer, StaticCache

        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * 4096

        memory = berth.torch.install()
        name = "distilbert/distilgpt2"
        model = berth.torch.copy_to_pool(AutoModelForCausalLM.from_pretrained(name), "weights")
        tokenizer = AutoTokenizer.from_pretrained(name)
        prompt = tokenizer("The ship came into the harbour and", return_tensors="pt").input_ids
        with memory.pool("cache"):
            cache = StaticCache(model.config, 1024)
            cache.early_initialization(1, 12, 64, torch.float32, torch.device("cpu"))
        cached = [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
        tensors = [*model.parameters(), *model.buffers(), *cached]

        @torch.no_grad()
        def generate(pause=lambda: None):
            cache.reset()
            tokens = [model(prompt, past_key_values=cache).logits[:, -1:].argmax(-1)]
            pause()
            for _ in range(20):
                tokens.append(model(tokens[-1], past_key_values=cache).logits.argmax(-1))
            return torch.cat(tokens, 1).tolist()

        def sleep_and_wake():
            gc.collect()
            size, before = sum(tensor.nbytes for tensor in tensors), resident()
            memory.sleep()
            share = (before - resident()) / size
            assert size > 340 << 20 and share >= 0.97, (size, share)
            memory.wake("weights")
            memory.wake("cache")

        addresses, expected = [tensor.data_ptr() for tensor in tensors], generate()
        assert len(set(expected[0])) > 5
        assert generate(sleep_and_wake) == expected
        assert [tensor.data_ptr() for tensor in tensors] == addresses
        assert model.lm_head.weight is model.transformer.wte.weight
    """)


def test_a_trainer_and_a_generator_take_turns_in_one_process_and_in_two(python):
    one, two = (python("", EXAMPLES / "take_turns.py", *flags).stdout for flags in ([], ["--processes"]))
    assert re.findall("loss .*", one) == re.findall("loss .*", two)
    assert len(set(re.findall("loss .*", one))) == 3
    for output in (one, two):
        needs = [float(size) for size in re.findall(r"needed (\S+) MiB of 224MiB", output)]
        assert max(needs) <= 224 < needs[-2] + needs[-1]


def test_a_process_that_waits_for_its_turn_holds_little_more_than_before_its_first(python):
    python(
        """
        import pathlib, torch, take_turns

        def anonymous():
            return int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0]) << 10

        texts, before = [list(range(16))] * 16, anonymous()
        _, peak = take_turns.take_turn(take_turns.Trainer, "cpu", texts, pathlib.Path("weights.pt"))
        assert anonymous() - before < peak / 4, (anonymous() - before, peak)
        """,
        PYTHONPATH=str(EXAMPLES),
    )


def test_a_growing_cache_gives_the_same_tokens(python):
    assert "live 8.16 MiB, reserved 12.00 MiB" in python("", EXAMPLES / "growing_cache.py").stdout


def test_a_touch_ends_the_process_but_a_free_and_an_exit_while_asleep_do_not(python):
    start = """
        import berth, numpy, torch
        memory = berth.numpy.install(berth.torch.install())
        with memory.pool("weights"):
            kept, freed, array = torch.ones(1 << 20), torch.ones(1 << 20), numpy.ones(1 << 20)
        memory.sleep()
        del freed
    """
    _torch_shim.load()
    assert python(start).stderr == ""
    python(start + "    kept.sum()", status=-signal.SIGSEGV)
    refused = python(start + "    with memory.pool('weights'): numpy.ones(1000)", status=1)
    assert "the pool 'weights' is asleep" in refused.stderr


def test_scopes_nest_are_one_threads_and_a_sleeping_pool_says_so(memory):
    scope = memory.pool("weights")
    made = []
    with scope, memory.pool("cache"):
        made.append(torch.ones(100, dtype=torch.uint8))
        with scope:
            made.append(torch.ones(20, dtype=torch.uint8))
        thread = threading.Thread(target=lambda: made.append(torch.ones(3)))
        thread.start()
        thread.join()
    made.append(torch.ones(3))
    assert [(pool["name"], pool["live_bytes"]) for pool in memory.snapshot()["pools"]] == [
        ("weights", 20),
        ("cache", 100),
    ]
    assert memory.sleep("cache", keep=False) == 2 * MIB
    assert memory.pool_stats("cache").asleep
    with pytest.raises(RuntimeError, match="the pool 'cache' is asleep"), memory.pool("cache"):
        torch.ones(1)
    memory.wake()
    assert (made[0].sum(), made[1].sum()) == (0, 20)
    with pytest.raises(berth.Error, match="Did you mean 'cache'"):
        memory.sleep("cahce")
    with pytest.raises(TypeError, match="by a str"):
        memory.sleep(["cache"])


def test_raw_blocks_and_handles_sleep_in_any_tier_and_a_failure_can_be_tried_again(tmp_path):
    memory = berth.make_allocator("host", "paged:capacity=8MiB")
    handle = memory.make_handle(4 * MIB, pool="weights")
    handle.write(b"berth", offset=3 * MIB)
    block = memory.allocate(0, reserve=1 << 40, pool="weights")
    assert memory.try_resize(block, 4 * MIB)
    assert not memory.try_resize(block, 5 * MIB)
    with pytest.raises(berth.OutOfMemory, match="is full"):
        memory.sleep(tiers="file@6MiB", dir=tmp_path)
    assert memory.sleep(tiers="file@6MiB+lz4", dir=tmp_path) == 8 * MIB
    with pytest.raises(berth.Error) as refusal:
        handle.read()
    assert refusal.value.code == "pool_asleep"
    other = memory.make_handle(1)
    with pytest.raises(berth.OutOfMemory, match="nothing is lost"):
        memory.wake()
    other.reset()
    assert memory.wake(keep_space=True) == 8 * MIB
    assert handle.read(5, offset=3 * MIB) == b"berth"
    memory.deallocate(block)


def test_copy_to_pool_takes_mapped_weights_and_keeps_what_they_share(memory, tmp_path):
    save_file(
        {"odd": torch.ones(3, dtype=torch.uint8), "unused": torch.ones(MIB), "weight": torch.randn(64, 32)},
        tmp_path / "file",
    )
    loaded = load_file(tmp_path / "file")
    module = torch.nn.Module()
    module.weight = module.tied = torch.nn.Parameter(loaded["weight"])
    module.register_buffer("odd", loaded["odd"])
    module.register_buffer("column", module.weight.data[1:, 3])
    module.register_buffer("bytes", module.weight.data[2].view(torch.uint8)[1:])
    module.register_buffer("empty", torch.ones(0))
    module.register_buffer("conjugate", torch.tensor([1 + 2j]).conj())
    module.register_buffer("negated", module.conjugate.imag)
    with torch.inference_mode():
        module.register_buffer("inferred", torch.ones(4))
    module.weight.sum().backward()
    weight, before = module.weight, {name: tensor.clone() for name, tensor in module.state_dict().items()}

    assert berth.torch.copy_to_pool(module, "weights") is module
    assert memory.pool_stats("weights").live_bytes == 2 * weight.nbytes + 3 + 16 + 8
    assert module.weight is weight
    assert all(torch.equal(tensor, before[name]) for name, tensor in module.state_dict().items())
    memory.sleep(keep=False)
    memory.wake()
    assert not any(tensor.any() for tensor in [weight.grad, *module.state_dict().values()])
    weight.data += 1
    assert module.column.all()


def test_copy_to_pool_uses_pytorchs_allocator_when_numpy_has_got_another(memory):
    berth.numpy.install()
    try:
        module = berth.torch.copy_to_pool(torch.nn.Linear(10, 10, bias=False), "weights")
    finally:
        berth.numpy.uninstall()
    assert memory.pool_stats("weights").live_bytes == module.weight.nbytes


def test_copy_to_pool_names_what_it_cannot_copy(memory):
    module = torch.nn.Linear(2, 2)
    module.register_buffer("sparse", torch.eye(2).to_sparse())
    with pytest.raises(berth.Error, match="sparse is not a plain, dense tensor"):
        berth.torch.copy_to_pool(module, "weights")
    berth.torch.uninstall()
    with pytest.raises(berth.Error, match="not installed on 'cpu'"):
        berth.torch.copy_to_pool(torch.nn.Linear(2, 2), "weights")


def test_a_growing_tensors_views_stay_valid_and_its_memory_follows_its_length(memory):
    def reserved():
        return memory.pool_stats("cache").reserved_bytes

    growing = berth.torch.GrowingTensor((4, 1 << 20, 128), dim=1, dtype=torch.bfloat16, pool="cache")
    assert growing.tensor.shape == (4, 0, 128)
    parts = [torch.randn(4, count, 128).bfloat16() for count in (1, 3000, 5000)]
    first = growing.append(parts[0])
    for part in parts[1:]:
        growing.append(part)
    assert torch.equal(growing.tensor, torch.cat(parts, 1))
    assert (first.data_ptr(), len(growing), reserved()) == (growing.tensor.data_ptr(), 8001, 8 * MIB)
    first += 1
    assert torch.equal(growing.tensor[:, :1], parts[0] + 1)
    saved = io.BytesIO()
    torch.save(growing.tensor, saved)
    assert saved.tell() < 9 * MIB

    memory.sleep()
    for change, argument in [("resize", 0), ("append", parts[0][:, :0])]:
        with pytest.raises(berth.Error, match="is asleep"):
            getattr(growing, change)(argument)
    memory.wake()
    with pytest.raises(NotImplementedError):
        growing.append(parts[0].to("meta"))
    assert len(growing) == 8001
    with pytest.raises(torch.OutOfMemoryError, match=r"can't allocate memory.*cannot grow"):
        growing.resize(1 << 20)
    with pytest.raises(ValueError, match="from 0 to"):
        growing.resize((1 << 20) + 1)
    with pytest.raises(ValueError, match="does not go after"):
        growing.append(torch.ones(4, 1, 1))
    late = growing.tensor[:, -1]
    growing.resize(10)
    assert torch.equal(late, parts[2][:, -1])
    del late
    growing.resize(10)
    assert reserved() == 2 * MIB
    del growing
    gc.collect()
    assert torch.equal(first, parts[0] + 1)
    del first
    assert reserved() == 0
