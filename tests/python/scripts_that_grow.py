"""Small jobs for the recorder. In one that leaks, the line to blame ends in `# leaks`.

Run as `python scripts_that_grow.py STEPS NAME...`. Each job is forked, and so gets a recording of its own.
"""

import collections
import copy
import gc
import os
import random
import sys

import numpy as np
import torch
from torch import nn

WIDTH, BATCH = 256, 64


def make_model(layers=3):
    return nn.Sequential(*[part for _ in range(layers) for part in (nn.Linear(WIDTH, WIDTH), nn.ReLU())])


def train_step(model, optimizer, batch):
    optimizer.zero_grad()
    output = model(batch)
    loss = output.square().mean()
    loss.backward()
    optimizer.step()
    return output, loss


def trainer():
    model = make_model()
    optimizer = torch.optim.Adam(model.parameters())
    return lambda rows=BATCH: train_step(model, optimizer, torch.randn(rows, WIDTH))


def kept_outputs(steps):
    step, history = trainer(), []
    for _ in range(steps):
        output, _ = step()
        history.append(output.detach().clone())  # leaks


def kept_graphs(steps):
    model, total = make_model(), 0
    for _ in range(steps):
        batch = torch.randn(BATCH, WIDTH, dtype=torch.half)
        total += model(batch.float()).mean()  # leaks


def hook_that_keeps(steps):
    model, seen = make_model(), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    model[0].register_forward_hook(lambda _module, _inputs, output: seen.append(output.detach() * 1))  # leaks
    for _ in range(steps):
        train_step(model, optimizer, torch.randn(random.randrange(16, 128), WIDTH))


def growing_history(steps):
    step, history = trainer(), torch.empty(0, WIDTH)
    for _ in range(steps):
        history = torch.cat([history, step()[0].detach()])  # leaks


def cache_with_no_bound(steps):
    cache = {}
    for request in range(steps):
        signal = np.random.rand(100_000)
        cache[request] = np.cumsum(signal)  # leaks
        float(signal.sum())


def rare_checkpoints(steps):
    step, saved = trainer(), []
    for index in range(steps):
        step()
        if index % 5 == 0:
            saved.append(torch.ones(WIDTH, WIDTH))  # leaks


def one_line_of_inference(steps):
    model = nn.Sequential(
        nn.Linear(WIDTH, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, WIDTH)
    )
    batch, results = torch.randn(BATCH, WIDTH), []
    with torch.no_grad():
        for _ in range(steps):
            results.append(model(batch))  # leaks


def growing_array(steps):
    rows = np.empty((0, WIDTH))
    for _ in range(steps):
        block = np.random.rand(BATCH, WIDTH)
        rows = np.concatenate([rows, block])  # leaks


def evaluation_after_training(steps):
    model, losses = make_model(), []
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(steps):
        train_step(model, optimizer, torch.randn(BATCH, WIDTH))
    for _ in range(steps):
        batch = torch.randn(BATCH, WIDTH, dtype=torch.half)
        losses.append(model(batch.float()).mean())  # leaks


def copied_states(steps):
    model, states = make_model(layers=1), []
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(steps):
        train_step(model, optimizer, torch.randn(BATCH, WIDTH))
        states.append(copy.deepcopy(model.state_dict()))  # leaks
    assert torch.equal(states[-1]["0.weight"], model[0].weight)


def updates_by_hand(steps):
    model, gradients = make_model(), []
    for _ in range(steps):
        model(torch.randn(BATCH, WIDTH)).mean().backward()
        for parameter in model.parameters():
            parameter.data -= 0.01 * parameter.grad
            gradients.append(parameter.grad.clone())  # leaks


def kept_views(steps):
    field, edges = np.random.rand(WIDTH, WIDTH), []
    for _ in range(steps):
        field = field + 0.1 * (np.roll(field, 1, 0) + np.roll(field, -1, 0) - 2 * field)  # leaks
        edges.append(field[0])


# The bytes that each keeps at a step, where they are always the same.
LEAKS = {
    kept_outputs: 4 * BATCH * WIDTH,
    kept_graphs: 4 * 4 * BATCH * WIDTH,
    hook_that_keeps: None,
    growing_history: 4 * BATCH * WIDTH,
    cache_with_no_bound: 800_000,
    rare_checkpoints: 4 * WIDTH * WIDTH // 5,
    one_line_of_inference: 4 * BATCH * WIDTH,
    growing_array: 8 * BATCH * WIDTH,
    evaluation_after_training: 4 * 4 * BATCH * WIDTH,
    copied_states: 4 * WIDTH * (WIDTH + 1),
    updates_by_hand: 3 * 4 * WIDTH * (WIDTH + 1),
    kept_views: 8 * WIDTH * WIDTH,
}


def logged_losses(steps):
    step = trainer()
    return [step()[1].detach() for _ in range(steps)]


def varying_shapes(steps):
    step = trainer()
    for _ in range(steps):
        _output, _ = step(random.randrange(8, 512))


def ever_longer_shapes(steps):
    step = trainer()
    for index in range(steps):
        _output, _ = step(16 + 16 * index)


def bounded_buffer(steps):
    step, recent = trainer(), collections.deque(maxlen=steps * 3 // 4)
    for _ in range(steps):
        recent.append(step(random.randrange(32, 96))[0].detach())


def cache_by_shape(steps):
    step, masks = trainer(), {}
    for _ in range(steps):
        rows = 32 * random.randrange(1, 9)
        if rows not in masks:
            masks[rows] = torch.ones(rows, rows)
        step(rows)


def results_of_each_epoch(steps):
    step = trainer()
    for _ in range(3):
        results = [step()[0].detach() for _ in range(steps // 3)]
        float(torch.cat(results).mean())
        del results


def loaded_and_then_used(steps):
    chunks = []
    for _ in range(10 * steps):
        chunks.append(np.random.rand(10_000).astype("float32"))
    for chunk in chunks[:steps]:
        float((np.outer(chunk[:500], chunk[:500]) + 1).sum())


def joined_predictions(steps):
    model = make_model()
    with torch.no_grad():
        return torch.cat([model(torch.randn(BATCH, WIDTH)) for _ in range(steps)])


def one_deep_pass(steps):
    return make_model(layers=steps)(torch.randn(BATCH, WIDTH))


def copied_model(steps):
    model = make_model(layers=steps)
    return copy.deepcopy(model), [parameter.detach().clone() for parameter in model.parameters()]


def keys_and_values(steps):
    project, keys = nn.Linear(WIDTH, WIDTH), torch.zeros(BATCH, 1, WIDTH)
    with torch.no_grad():
        for _ in range(steps):
            token = project(torch.randn(BATCH, 1, WIDTH))
            keys = torch.cat([keys, token], 1)
            torch.softmax(token @ keys.mT, -1)


def two_optimizers(steps):
    first, second = trainer(), trainer()
    for _ in range(steps):
        first()
        second()


def one_recurrent_pass(steps):
    cell, state, loss = nn.LSTMCell(WIDTH, WIDTH), None, 0
    for _ in range(steps):
        state = cell(torch.randn(BATCH, WIDTH), state)
        loss = loss + state[0].square().mean()
    loss.backward()


def unfrozen_layers(steps):
    model = make_model(layers=steps // 3).requires_grad_(False)
    optimizer = torch.optim.Adam(model.parameters())
    for index in range(steps):
        model[-2 - index // 3 * 2].requires_grad_(True)
        train_step(model, optimizer, torch.randn(BATCH, WIDTH))


def predictions_after_each_epoch(steps):
    model = make_model(layers=1)
    optimizer, batch = torch.optim.Adam(model.parameters()), torch.randn(BATCH, WIDTH)
    for _ in range(steps // 10):
        for _ in range(10):
            train_step(model, optimizer, batch)
        with torch.no_grad():
            _predictions = [model(batch) for _ in range(10)]


def loaded_before_small_steps(steps):
    images = [np.random.rand(WIDTH, WIDTH).astype("float32") for _ in range(5 * steps)]
    weights = np.zeros(WIDTH, "float32")
    for image in images[:steps]:
        weights -= 1e-6 * (image.T @ (image @ weights - 1))


SOUND = [
    logged_losses,
    varying_shapes,
    ever_longer_shapes,
    bounded_buffer,
    cache_by_shape,
    results_of_each_epoch,
    loaded_and_then_used,
    joined_predictions,
    one_deep_pass,
    copied_model,
    keys_and_values,
    two_optimizers,
    one_recurrent_pass,
    unfrozen_layers,
    predictions_after_each_epoch,
    loaded_before_small_steps,
]

if __name__ == "__main__":
    torch.set_num_threads(1)
    trainer()()  # An optimizer imports much at its first use.
    gc.collect()
    for name in sys.argv[2:]:
        if (child := os.fork()) == 0:
            random.seed(1)
            globals()[name](int(sys.argv[1]))
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0, name
        print(name, child, flush=True)
