"""Pools that sleep, and tensors that grow in place, under PyTorch's CUDA build."""

import pytest
import stand_in
import torch
from forked import run_forked
from marks import with_a_device

import berth

pytestmark = with_a_device

MIB = 1 << 20


def free_bytes():
    return torch.cuda.mem_get_info()[0]


def language_model():
    """A machine with a GPU may have no network. There the model has the same shape, and random weights."""
    from transformers import GPT2Config, GPT2LMHeadModel

    if stand_in.is_active():
        return GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    torch.manual_seed(0)
    return GPT2LMHeadModel(GPT2Config(n_layer=6, initializer_range=0.2)).eval()


def sleeping_model():
    from transformers import StaticCache

    memory = berth.torch.install(device="cuda")
    model = language_model()
    weights = [parameter.detach().clone() for parameter in model.parameters()]
    with memory.pool("weights"):
        model.cuda()
    side = torch.cuda.Stream()
    with memory.pool("cache"), torch.cuda.stream(side):
        cache = StaticCache(model.config, 1024)
        cache.early_initialization(1, 12, 64, torch.float32, torch.device("cuda"))
    cached = [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
    tensors = [*model.parameters(), *cached]
    torch.cuda.synchronize()

    @torch.no_grad()
    def generate():
        cache.reset()
        tokens = [torch.tensor([[464]]).cuda()]
        for _ in range(8):
            tokens.append(model(tokens[-1], past_key_values=cache).logits.argmax(-1))
        return [token.item() for token in tokens]

    # The stand-in's kernels compute nothing, so there only the copies below tell.
    addresses, expected = [tensor.data_ptr() for tensor in tensors], generate()
    contents = [torch.randn(tensor.shape).pin_memory() for tensor in cached]
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)
        for tensor, content in zip(cached, contents, strict=True):
            tensor.copy_(content, non_blocking=True)

    before = free_bytes()
    memory.sleep()
    assert free_bytes() - before >= 0.97 * sum(tensor.nbytes for tensor in tensors)
    other = torch.zeros(256 * MIB, dtype=torch.uint8).cuda()
    memory.wake("weights")
    with pytest.raises(RuntimeError, match="the pool 'cache' is asleep"), memory.pool("cache"):
        torch.empty(1, device="cuda")
    del other
    memory.wake("cache")

    assert [tensor.data_ptr() for tensor in tensors] == addresses
    assert all(
        torch.equal(tensor.cpu(), kept) for tensor, kept in zip(tensors, weights + contents, strict=True)
    )
    memory.sleep("cache", keep=False)
    memory.wake()
    assert not any(tensor.cpu().any() for tensor in cached)
    assert stand_in.is_active() or generate() == expected
    memory.sleep()  # The process ends so.


def test_a_language_model_and_its_cache_leave_the_card_and_wake_whole_at_the_same_addresses():
    run_forked(sleeping_model)


def copied_module_and_growing_tensor():
    memory = berth.torch.install(device="cuda")
    module = torch.nn.Linear(1000, 1000)
    weight = module.weight.detach().clone()
    berth.torch.copy_to_pool(module.cuda(), "weights")
    assert memory.pool_stats("weights").live_bytes == memory.stats().live_bytes
    assert torch.equal(module.weight.cpu(), weight)

    growing = berth.torch.GrowingTensor((1 << 24, 256), device="cuda", pool="cache")
    parts = [torch.randn(count, 256) for count in (1, 3000, 5000)]
    views = [growing.append(part) for part in parts]
    assert len({view.data_ptr() for view in views}) == 1
    assert memory.pool_stats("cache").reserved_bytes == 8 * MIB
    views[-1].record_stream(torch.cuda.Stream())
    memory.sleep()
    memory.wake()
    assert torch.equal(views[0].cpu(), parts[0])
    assert torch.equal(growing.tensor.cpu(), torch.cat(parts))
    del views
    growing.resize(1)
    assert memory.pool_stats("cache").reserved_bytes == 2 * MIB


def test_a_module_is_copied_into_a_pool_and_a_tensor_grows_in_place():
    run_forked(copied_module_and_growing_tensor)
