"""The self-supervised GAN written straight from its formulas, with no folded or joined pass."""

from functools import partial

import torch
import torch.nn.functional as F

from tests.reference import tasks
from tests.reference.pggan import pool, up
from tests.reference.plain import PlainLoop, batch_norm


def conv(x, w, name):
    return F.conv2d(x, w[f"{name}.weight"], w[f"{name}.bias"], padding="same")


def dense(x, w, name):
    return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]


def generator(w, z):
    x = dense(z, w, "g.stem").reshape(len(z), 4, 4, -1).permute(0, 3, 1, 2)
    for block in sorted({name[:10] for name in w if name.startswith("g.blocks.")}):
        h = conv(up(batch_norm(x, w, f"{block}.first_norm").relu()), w, f"{block}.first")
        h = conv(batch_norm(h, w, f"{block}.second_norm").relu(), w, f"{block}.second")
        x = h + conv(up(x), w, f"{block}.shortcut")
    return conv(batch_norm(x, w, "g.norm").relu(), w, "g.rgb").tanh()


def features(w, x):
    for i in range(4):
        block = f"d.blocks.{i}"
        h = conv(conv(x.relu() if i else x, w, f"{block}.first").relu(), w, f"{block}.second")
        x = pool(h) + pool(conv(x, w, f"{block}.shortcut")) if i < 2 else h + x
    return x.relu().sum((2, 3))


class Trainer(PlainLoop):
    def __init__(self, nets, *, rotation=False, position=False, overlap=False, classes=0):
        super().__init__(nets)
        self.classes, self.tasks = classes, []
        if rotation:
            self.tasks.append(("rotation", tasks.rotated, 4, {"d": 1.0, "g": 0.5}))
        if position:
            patch = partial(tasks.patch, overlap=overlap)
            self.tasks.append(("position", patch, 5, {"d": 0.5, "g": 0.5}))

    def optimizer(self, parameters):
        return torch.optim.Adam(parameters, 2e-4, (0.0, 0.9))

    def step(self, batches):
        assert len(batches) == 5
        for inputs in batches:
            w, labels = self.normalised("d.", "tasks."), inputs.labels
            x = inputs.pixels.permute(0, 3, 1, 2).double() / 127.5 - 1
            real, real_ce = self._judge(w, x, labels)
            fake, fake_ce = self._judge(w, self._fakes(inputs.random["d.z"], labels), labels)
            loss = (1 - real).relu().mean() + (1 + fake).relu().mean() + real_ce + fake_ce
            self.descend("d", loss + self._task_loss(w, x, "d"), inputs)
        w, fakes = self.normalised("d.", "tasks."), self._fakes(inputs.random["g.z"], labels)
        fake, fake_ce = self._judge(w, fakes, labels)
        self.descend("g", -fake.mean() + fake_ce + self._task_loss(w, fakes, "g"), inputs)

    def _fakes(self, z, labels):
        z = torch.cat([z, F.one_hot(labels, self.classes)], 1) if self.classes else z
        return generator(self.w, z.double())

    def _judge(self, w, images, labels):
        h = features(w, images)
        ce = F.cross_entropy(dense(h, w, "d.classifier"), labels) if self.classes else 0
        return dense(h, w, "d.score"), ce

    def _task_loss(self, w, images, net):
        total = 0
        for name, transform, classes, weights in self.tasks:
            questions, labels = tasks.posed(images, transform, classes)
            logits = dense(features(w, questions), w, f"tasks.{name}")
            total = total + weights[net] * F.cross_entropy(logits, labels)
        return total
