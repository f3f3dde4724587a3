"""A script that knows nothing of Berth: it trains two small models and prints each loss exactly."""

import os
import sys

import torch

# If training imports this later, its default arguments keep the process group alive for good. The group's
# threads then abort a process that exits while they wait for the GIL.
import torch.distributed.nn
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Images(Dataset):
    def __len__(self):
        return 32

    def __getitem__(self, index):
        return torch.randn(3, 32, 32, generator=torch.Generator().manual_seed(index)) * 2, index % 10


class Texts(Dataset):
    """Batches of varying length."""

    def __len__(self):
        return 4

    def __getitem__(self, index):
        tokens = torch.randint(500, (8, 20 + 37 * index), generator=torch.Generator().manual_seed(index))
        return tokens[:, :-1], tokens[:, 1:]


def convolutional():
    return nn.Sequential(
        nn.Conv2d(3, 32, 3),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.Conv2d(32, 32, 3, stride=2),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, 10),
    )


def transformer():
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    return nn.Sequential(nn.Embedding(500, 64), nn.TransformerEncoder(layer, 2), nn.Linear(64, 500))


def train(model, loader, device="cpu"):
    model.to(device)
    if torch.distributed.is_initialized():
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters())
    losses = []
    for _ in range(2):
        for inputs, targets in loader:
            outputs = model(inputs.to(device))
            loss = nn.functional.cross_entropy(outputs.flatten(0, -2), targets.to(device).flatten())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item().hex())
    return losses


def main(device="cpu"):
    rank = os.environ.get("RANK", "0")
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
    torch.manual_seed(int(rank))
    torch.use_deterministic_algorithms(True, warn_only=True)
    workers = 0 if "RANK" in os.environ else 2
    losses = train(convolutional(), DataLoader(Images(), batch_size=8, num_workers=workers), device)
    losses += train(transformer(), DataLoader(Texts(), batch_size=None, num_workers=workers), device)
    sys.stdout.write(f"{rank} {' '.join(losses)}\n")
    if "RANK" in os.environ:
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
