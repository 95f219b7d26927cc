"""A loss, a task and a generator of your own. docs/extending.md shows how to choose them."""

import torch
from torch import nn

import octavegan


@octavegan.register("loss", "squared-hinge")
class SquaredHinge:
    def for_critic(self, real, fake):
        return ((1 - real).relu().square() + (1 + fake).relu().square()).mean()

    def for_generator(self, fake):
        return -fake.mean()


@octavegan.register("task", "upside-down")
class UpsideDown:
    classes = 2

    def transform(self, images, answers):
        return torch.where(answers[:, None, None, None] == 1, images.flip(2), images)


@octavegan.register("generator", "dense")
class Dense(nn.Sequential):
    def __init__(self, latent, pictures):
        shape = torch.Size([pictures.channels, pictures.size.height, pictures.size.width])
        hidden = nn.Linear(latent, 256), nn.BatchNorm1d(256), nn.ReLU()
        super().__init__(*hidden, nn.Linear(256, shape.numel()), nn.Tanh(), nn.Unflatten(1, shape))

    def forward(self, z, labels):
        return super().forward(z)
