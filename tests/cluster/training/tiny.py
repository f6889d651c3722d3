"""A tiny model and its data. Run alone, it prints the loss that one process reaches."""

import json

import torch
from torch import nn

STEPS, BATCH, WIDTH, RATE = 5, 8, 16, 0.1


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, inputs):
        return inputs + self.down(self.up(inputs).relu())


def new_model():
    torch.manual_seed(0)
    return nn.Sequential(Block(), Block())


def batch(step):
    inputs = torch.randn(BATCH, WIDTH, generator=torch.Generator().manual_seed(step))
    return inputs, inputs.flip(1)


def micro_batches(step, plan, data_rank):
    parts = (whole.chunk(plan.data_parallel)[data_rank].split(plan.micro_batch) for whole in batch(step))
    return list(zip(*parts, strict=True))


def loss_after_training(model):
    inputs, targets = batch(STEPS)
    return nn.functional.mse_loss(model(inputs), targets).item()


def report(**facts):
    print(f"RESULT {json.dumps(facts)}\n", end="")


if __name__ == "__main__":
    model = new_model()
    untrained, optimizer = loss_after_training(model), torch.optim.SGD(model.parameters(), RATE)
    for step in range(STEPS):
        inputs, targets = batch(step)
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
        optimizer.zero_grad()
    report(loss=loss_after_training(model), untrained=untrained)
