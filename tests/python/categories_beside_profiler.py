"""Trains a model under the profiler, and prints the categories of its memory timeline at the peak, as JSON.

Run as `python categories_beside_profiler.py MODEL`.
"""

import json
import sys

import torch
from torch import nn
from torch.profiler._memory_profiler import _CATEGORY_TO_INDEX, Category, MemoryProfileTimeline

NAMES = {
    Category.PARAMETER: "parameters",
    Category.GRADIENT: "gradients",
    Category.OPTIMIZER_STATE: "optimizer state",
    Category.ACTIVATION: "activations",
}


def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(n_layer=3, n_embd=192, n_head=4, vocab_size=2000, n_positions=128))
    tokens = torch.randint(2000, (8, 128))
    return torch.optim.AdamW(model.parameters()), lambda: model(tokens, labels=tokens).loss


def convolutions():
    def stage(inputs, outputs):
        return (
            nn.Conv2d(inputs, outputs, 3, padding=1),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(2),
        )

    model = nn.Sequential(*stage(3, 64), *stage(64, 128), *stage(128, 256), nn.Flatten(), nn.Linear(4096, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    return optimizer, lambda: nn.functional.cross_entropy(
        model(torch.randn(32, 3, 32, 32)), torch.randint(10, (32,))
    )


def frozen_base():
    base = nn.Sequential(nn.Linear(1024, 2048), nn.GELU(), nn.Linear(2048, 1024)).requires_grad_(False)
    head = nn.Sequential(nn.Linear(1024, 1024), nn.Tanh(), nn.Linear(1024, 512))
    return torch.optim.Adam(head.parameters()), lambda: head(base(torch.randn(2048, 1024))).square().mean()


def wide_layers():
    """Its peak is in the optimizer's step."""
    model = nn.Sequential(nn.Linear(1024, 2048), nn.ReLU(), nn.Linear(2048, 1024))
    return torch.optim.Adam(model.parameters(), foreach=True), lambda: model(torch.randn(16, 1024)).sum()


def main(name):
    optimizer, loss = globals()[name]()
    with torch.profiler.profile(profile_memory=True, record_shapes=True, with_stack=True) as profile:
        for _ in range(3):
            loss().backward()
            loss().backward()
            optimizer.step()
            optimizer.zero_grad()
    _, sizes = MemoryProfileTimeline(profile._memory_profile())._coalesce_timeline("cpu")
    peak = max(sizes, key=sum)
    found = {name: peak[_CATEGORY_TO_INDEX[category] + 1] for category, name in NAMES.items()}
    print(json.dumps(found | {"other": sum(peak) - sum(found.values())}))


if __name__ == "__main__":
    main(sys.argv[1])
