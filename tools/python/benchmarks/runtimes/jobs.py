"""Whole jobs that know nothing of Berth. Each prints its seconds when it is done, and then stays idle."""

import random
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

Work = Callable[[], object]


def server(scale: float) -> Work:
    """An encoder that answers small requests, with a burst of large batches now and then."""
    import torch
    import transformers

    config = transformers.BertConfig(num_hidden_layers=2)
    model = transformers.BertModel(config).eval().requires_grad_(False)
    shapes = random.Random(1)
    thread = ThreadPoolExecutor(1)

    def answer(batch: int, longest: int) -> None:
        tokens = torch.randint(config.vocab_size, (batch, shapes.randint(longest // 2, longest)))
        thread.submit(model, tokens).result()

    def work() -> None:
        for _ in range(_times(3, scale)):
            for _ in range(_times(40, scale)):
                answer(1, 64)
            for _ in range(_times(4, scale)):
                answer(_times(32, scale), 512)

    return work


def fine_tuning(scale: float) -> Work:
    """ResNet-18, with workers that are forked for each epoch and crop the images."""
    import torch
    import transformers

    class Images:
        def __len__(self) -> int:
            return 16 * _times(6, scale)

        def __getitem__(self, index: int) -> Any:
            image = torch.randint(256, (3, 512, 512), dtype=torch.uint8)
            return (image[:, 100:324, 100:324] / 255 - 0.5) * 2, index % 2

    config = transformers.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    model = transformers.ResNetForImageClassification(config).train()
    optimizer = torch.optim.AdamW(model.parameters())
    loader = torch.utils.data.DataLoader(Images(), 16, num_workers=2, multiprocessing_context="fork")

    def work() -> None:
        for _ in range(_times(3, scale)):
            for images, labels in loader:
                model(images, labels=labels).loss.backward()
                optimizer.step()
                optimizer.zero_grad()

    return work


def pipeline(scale: float) -> Work:
    """Tables of changing length are filtered, scaled, sorted and summed up, and a sample of each is kept."""
    import numpy

    numbers = numpy.random.default_rng(1)
    samples = []

    def work() -> None:
        for _ in range(_times(40, scale)):
            table = numbers.random((int(numbers.integers(200_000, 1_500_000) * scale), 16))
            table = table[table[:, 0] > 0.2]
            table = (table - table.mean(axis=0)) / table.std(axis=0)
            features = numpy.concatenate([table, table[:, :8] * table[:, 8:]], axis=1)
            samples.append(features[numpy.argsort(features[:, 1])[::200]])

    return work


def _times(count: int, scale: float) -> int:
    return max(1, round(count * scale))


JOBS: dict[str, Callable[[float], Work]] = {
    "server": server,
    "fine-tuning": fine_tuning,
    "pipeline": pipeline,
}


def main(job: str, scale: str) -> None:
    work = JOBS[job](float(scale))
    start = time.perf_counter()
    work()
    print(time.perf_counter() - start, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
