"""Trains a small model, and has a leak that is easy to miss. To find it:

python -m berth run --html report.html examples/leaky_training.py
"""

from typing import Any

import torch
from torch import nn


def evaluate(model: Any, batch: Any) -> Any:
    return model(batch).square().mean()  # The result keeps its graph, for want of torch.no_grad().


def main() -> None:
    layers = [nn.TransformerEncoderLayer(256, 4, 1024, dropout=0, batch_first=True) for _ in range(4)]
    model = nn.Sequential(*layers)
    optimizer = torch.optim.AdamW(model.parameters())
    held_out, history = torch.randn(1, 64, 256), []
    for _ in range(20):
        model(torch.randn(8, 64, 256)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        history.append(evaluate(model, held_out))
    print(f"the loss fell from {history[0]:.3f} to {history[-1]:.3f}")


if __name__ == "__main__":
    main()
