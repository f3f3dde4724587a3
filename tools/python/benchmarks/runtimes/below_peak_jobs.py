"""One job of the benchmark of spilling. It takes a step for each line of input, and answers in JSON.

It uses Berth only to read the figures. Usage: below_peak_jobs.py JOB [checkpointing | offload BYTES]
"""

import hashlib
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import berth

# A step returns what must be the same, bit for bit, under every allocator.
Step = Callable[[], Any]
PRETRAINED = "openai-community/gpt2"


def training(model: Any, optimizer: Any, make_inputs: Callable[[], dict[str, Any]]) -> Step:
    def step() -> Any:
        loss = model(**make_inputs()).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def gpt2(way: str = "") -> Step:
    import torch
    import transformers

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False)).train()
    model.loss_type = "ForCausalLM"
    if way == "checkpointing":
        model.gradient_checkpointing_enable()

    def make_inputs() -> dict[str, Any]:
        tokens = torch.randint(model.config.vocab_size, (2, 512))
        return {"input_ids": tokens, "labels": tokens}

    return training(model, torch.optim.AdamW(model.parameters()), make_inputs)


def resnet50(way: str = "") -> Step:
    import torch
    import transformers
    from torch.utils.checkpoint import checkpoint

    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000)).train()
    for stage in model.resnet.encoder.stages if way == "checkpointing" else []:
        for layer in stage.layers:
            layer.forward = lambda hidden, own=layer.forward: checkpoint(own, hidden, use_reentrant=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    return training(
        model,
        optimizer,
        lambda: {"pixel_values": torch.randn(32, 3, 224, 224), "labels": torch.randint(1000, (32,))},
    )


def generation(way: str = "", size: str = "0") -> Step:
    import torch
    import transformers

    folder = tempfile.TemporaryDirectory(dir="/var/tmp")
    offload = {"device_map": "auto", "max_memory": {"cpu": int(size)}, "offload_folder": folder.name}
    model = transformers.AutoModelForCausalLM.from_pretrained(
        PRETRAINED, **(offload if way == "offload" else {})
    )
    prompt = torch.arange(1000, 1016)[None]

    def step(_kept: object = folder) -> Any:
        output = model.generate(prompt, max_new_tokens=16, output_logits=True, return_dict_in_generate=True)
        return hashlib.sha256(torch.cat(output.logits).numpy()).hexdigest()

    return step


JOBS: dict[str, Callable[..., Step]] = {"gpt2": gpt2, "resnet50": resnet50, "generation": generation}


def number_in(file: str, name: str) -> int:
    return int(Path("/proc/self", file).read_text().partition(f"\n{name}:")[2].split()[0])


def main(job: str, *way: str) -> None:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(1)
    step = JOBS[job](*way)
    for _ in sys.stdin:
        start = time.perf_counter()
        answer = {"result": step(), "seconds": time.perf_counter() - start}
        answer |= {"resident": number_in("status", "VmHWM") << 10, "disk": number_in("io", "read_bytes")}
        if memory := berth.current():
            stats = memory.stats()
            answer |= {
                "live": stats.peak_live_bytes,
                "spilled": stats.spilled_bytes,
                "restored": stats.restored_bytes,
            }
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
