"""A KV cache for transformers that holds memory for the tokens that it has, and never copies them."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Cache, DynamicLayer

import berth


class GrowingLayer(DynamicLayer):  # type: ignore[misc]
    """For greedy search and sampling. It replaces `torch.cat`, which copies the cache for each token."""

    def __init__(self, most_tokens: int) -> None:
        super().__init__()
        self.most_tokens = most_tokens
        self.growing: list[berth.torch.GrowingTensor] = []

    def update(self, keys: Any, values: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        if not self.growing:
            self.lazy_initialization(keys, values)
            for new in (keys, values):
                batch, heads, _, width = new.shape
                shape = (batch, heads, self.most_tokens, width)
                self.growing.append(
                    berth.torch.GrowingTensor(shape, dim=2, dtype=new.dtype, device=new.device, pool="cache")
                )
        self.keys, self.values = self.growing[0].append(keys), self.growing[1].append(values)
        return self.keys, self.values


def main() -> None:
    memory = berth.current() or berth.torch.install()
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    prompt = tokenizer(["A berth is a place where"] * 8, return_tensors="pt")
    options = {"max_new_tokens": 24, "do_sample": False, "pad_token_id": tokenizer.eos_token_id}

    cache = Cache(layers=[GrowingLayer(model.config.n_positions) for _ in range(model.config.n_layer)])
    tokens = model.generate(**prompt, **options, past_key_values=cache)
    assert torch.equal(tokens, model.generate(**prompt, **options))
    print(tokenizer.decode(tokens[0]))
    print(memory.pool_stats("cache"))


if __name__ == "__main__":
    main()
