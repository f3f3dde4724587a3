"""Trains a small transformer, and knows nothing of Berth. Its tensors take about 800 MiB at their peak."""

import torch
from torch import nn

torch.manual_seed(1)
layer = nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True)
model = nn.Sequential(nn.Embedding(1000, 512), nn.TransformerEncoder(layer, 8), nn.Linear(512, 1000))
optimizer = torch.optim.AdamW(model.parameters())

for step in range(3):
    tokens = torch.randint(1000, (8, 129))
    loss = nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step}: loss {loss.item()}")
