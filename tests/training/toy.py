"""A method unlike Progressive GAN, to show that the trainer needs to know none.

It has batch norm, spectral norm and augmentation; one generator pass serves both updates; and
a lazy penalty is a phase of its own.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm

from octavegan.core.image_spec import ImageSpec
from octavegan.core.optim import Adam
from octavegan.core.plan import ParamGroup, Phase, Plan, RandomSpec, Stage, Update
from octavegan.core.sampler import Sampler
from octavegan.losses.penalties import gradient_norms
from octavegan.utils.ops import from_pixels
from octavegan.utils.rng import seeded


def toy_plan():
    with seeded(0):
        g = nn.Sequential(
            nn.ConvTranspose2d(5, 4, 8, bias=False),
            nn.BatchNorm2d(4),
            nn.Tanh(),
            nn.Conv2d(4, 3, 1),
        )
        d = nn.Sequential(
            spectral_norm(nn.Conv2d(3, 4, 3, 2, 1)),
            nn.Softplus(),
            nn.Flatten(),
            nn.Linear(64, 1, False),
        )

    def score(images, inputs):
        return d(images + inputs.hparams["strength"] * inputs.random["brightness"])

    def both(inputs):
        reals, fakes = from_pixels(inputs.pixels, torch.float32), g(inputs.random["z"])
        yield Update(
            {"d": F.softplus(score(fakes.detach(), inputs) - score(reals, inputs)).mean()}, {}
        )
        yield Update({"g": F.softplus(score(reals, inputs) - score(fakes, inputs)).mean()}, {})

    def penalty(inputs):
        reals = from_pixels(inputs.pixels, torch.float32)
        r1 = gradient_norms(partial(score, inputs=inputs), reals).square().mean()
        yield Update({"d": r1}, {"r1": r1})

    random = {
        "z": RandomSpec("normal", (4, 5, 1, 1)),
        "brightness": RandomSpec("uniform", (4, 1, 1, 1)),
    }
    adam = partial(Adam, betas=(0.5, 0.99))
    stage = Stage(
        name="toy",
        length=1000,
        groups={
            "d": ParamGroup(parameters=list(d.parameters()), optimizer=adam),
            "g": ParamGroup(parameters=list(g.parameters()), optimizer=adam),
        },
        phases=[
            Phase(run=both, reals=4, random=random),
            Phase(run=penalty, reals=4, random=random, interval=3),
        ],
        schedule=lambda progress, steps: {"lr": 0.02 / (1 + steps), "strength": 10 * progress},
    )
    sampler = Sampler(ImageSpec(size=8, channels=3), 5)
    return Plan(nets=nn.ModuleDict({"g": g, "d": d}), sampler=sampler, stages=[stage])
