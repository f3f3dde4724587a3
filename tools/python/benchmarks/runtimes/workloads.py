"""One workload, which takes a step for each line of input, and answers with the seconds and the peak KiB."""

import random
import resource
import sys
import time
from collections.abc import Callable
from functools import partial

import berth

Step = Callable[[], object]


def resnet50_inference(batch: int) -> Step:
    import torch
    import transformers

    model = transformers.ResNetModel(transformers.ResNetConfig()).eval().requires_grad_(False)
    images = torch.randn(batch, 3, 224, 224)
    return lambda: model(images)


def gpt2_training(layers: int, width: int, words: int = 50257) -> Step:
    import torch
    import transformers

    config = transformers.GPT2Config(n_layer=layers, n_embd=width, n_head=width // 64, vocab_size=words)
    model = transformers.GPT2LMHeadModel(config).train()
    model.loss_type = "ForCausalLM"
    optimizer = torch.optim.AdamW(model.parameters())
    lengths = random.Random(1)

    def step() -> None:
        tokens = torch.randint(config.vocab_size, (4, lengths.randint(32, 256)))
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def numpy_temporaries(mebibytes: int) -> Step:
    import numpy

    left, right = numpy.ones((2, mebibytes << 17))

    def step() -> None:
        for _ in range(256 // mebibytes):
            (left + right) * (left - right)

    return step


WORKLOADS: dict[str, Callable[[], Step]] = {
    "resnet50": partial(resnet50_inference, 16),
    "resnet50-batch8": partial(resnet50_inference, 8),
    "gpt2": partial(gpt2_training, 4, 256),
    **{f"numpy-{size}MiB": partial(numpy_temporaries, size) for size in (1, 4, 16, 64, 128)},
}
# The smaller the tensors, the more a step's allocations count.
FOR_RECORDING: dict[str, Callable[[], Step]] = {
    "gpt2-124M": partial(gpt2_training, 12, 768),
    "gpt2": WORKLOADS["gpt2"],
    "gpt2-tiny": partial(gpt2_training, 4, 64, 1000),
}


def main(workload: str, policy: str | None = None) -> None:
    if policy is not None:
        (berth.numpy if workload.startswith("numpy") else berth.torch).install(policy)
    step = (WORKLOADS | FOR_RECORDING)[workload]()
    for _ in sys.stdin:
        start = time.perf_counter()
        step()
        print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
