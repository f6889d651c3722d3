"""Training jobs on random data, in mixed precision. Each function gives a model and its endless batches."""

from itertools import chain, repeat

import torch
from torch import nn
from torchvision import models, transforms

DEVICE = "cuda"
WORDS = 32000


def images(network, batch, side=224):
    pixels = torch.randint(256, (batch, 3, side, side), dtype=torch.uint8, device=DEVICE)
    return _classifier(network), repeat((pixels, torch.randint(1000, (batch,))))


def loaded_images(network, batch, loaders):
    """Bound by its input: so many processes crop and scale the pictures."""
    loader = torch.utils.data.DataLoader(
        _Pictures(), batch, num_workers=loaders, multiprocessing_context="fork" if loaders else None
    )
    return _classifier(network), chain.from_iterable(repeat(loader))


def transformer(layers, width, batch, length):
    layer = nn.TransformerEncoderLayer(width, width // 64, 4 * width, batch_first=True)
    return _language_model(nn.TransformerEncoder(layer, layers), width, batch, length)


def lstm(width, batch, length):
    return _language_model(_Recurrent(width, width, 2, batch_first=True), width, batch, length)


def recommender(batch, items=10000):
    model = nn.Sequential(nn.Linear(items, 600), nn.Tanh(), nn.Linear(600, 200), nn.Linear(200, items))
    return model, repeat((torch.rand(batch, items), torch.randint(items, (batch,))))


def training_step(model, batches):
    model.to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step():
        inputs, labels = (tensor.to(DEVICE) for tensor in next(batches))
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if not loss.isfinite():
            raise ArithmeticError("the loss is not a number")

    return step


def _classifier(network):
    model = models.get_model(network)
    model.register_forward_pre_hook(lambda _, pixels: pixels[0] / 255)
    return model.to(memory_format=torch.channels_last)


def _language_model(body, width, batch, length):
    model = nn.Sequential(nn.Embedding(WORDS, width), body, nn.Flatten(0, 1), nn.Linear(width, WORDS))
    return model, repeat((torch.randint(WORDS, (batch, length)), torch.randint(WORDS, (batch * length,))))


class _Recurrent(nn.LSTM):
    def forward(self, inputs):
        return super().forward(inputs)[0]


class _Pictures(torch.utils.data.Dataset):
    def __init__(self):
        self.picture = transforms.ToPILImage()(torch.rand(3, 375, 500))
        self.prepare = transforms.Compose([transforms.RandomResizedCrop(224), transforms.PILToTensor()])

    def __len__(self):
        return 2**20

    def __getitem__(self, index):
        return self.prepare(self.picture), index % 1000
