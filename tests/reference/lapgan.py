"""One level of LAPGAN written straight from its formulas."""

import torch
import torch.nn.functional as F

from tests.reference.plain import PlainLoop, batch_norm
from tests.reference.sngan import dense


def down(x, side):
    """Fractional areas, exactly: every pixel is cut into `side` slivers each way."""
    whole = x.shape[2]
    x = x.repeat_interleave(side, 2).unflatten(2, (side, whole)).mean(3)
    return x.repeat_interleave(side, 3).unflatten(3, (side, whole)).mean(4)


def conv(x, w, name, **options):
    return F.conv2d(x, w[f"{name}.weight"], w[f"{name}.bias"], **options)


def drop(x, coins):
    return torch.where(coins < 0.5, 0, x / 0.5)


class Trainer(PlainLoop):
    def __init__(self, nets, ladder, level, *, mean, std, large=False, classes=0, lr=0.02):
        self.ladder, self.level, self.large, self.classes, self.lr = (
            ladder,
            level,
            large,
            classes,
            lr,
        )
        self.mean, self.std, self.trained = mean, std, []
        self.margin = 0.3 if large else 0
        self.momentum = 1e-30 if large else 0.5  # at 0, PyTorch would not keep its buffer
        super().__init__(nets)

    def optimizer(self, parameters):
        sgd = torch.optim.SGD(parameters, self.lr, momentum=0.5)
        for p in parameters:  # or PyTorch would skip the dampening on the first step
            sgd.state[p]["momentum_buffer"] = torch.zeros_like(p)
        return sgd

    def step(self, batches, epoch):
        (inputs,), momentum = batches, min(self.momentum + 0.0008 * epoch, 0.7)
        for sgd in self.optimizers.values():
            lr = self.lr / 1.000004**epoch
            sgd.param_groups[0].update(lr=lr, momentum=momentum, dampening=momentum)
        draws = {
            net: {n[2:]: d.double() for n, d in inputs.random.items() if n[0] == net}
            for net in "dg"
        }
        x = (inputs.pixels.permute(0, 3, 1, 2).double() / 127.5 - 1 - self.mean) / self.std
        for side in reversed([s for s in self.ladder[self.level :] if s < x.shape[2]]):
            x = down(x, side)
        if self.large:
            x = torch.stack(
                [
                    a.flip(2) if u < 0.5 else a
                    for a, u in zip(x, inputs.random["mirror"], strict=True)
                ]
            )
        y, half = inputs.labels, len(x) // 4
        real, fake, both, rest = (
            slice(half),
            slice(half, 2 * half),
            slice(2 * half),
            slice(2 * half, None),
        )

        images = torch.cat([x[real], self._generate(x[fake], y[fake], draws["d"])])
        targets = torch.tensor([[1.0]] * half + [[0.0]] * half).double()
        logits = self._judge(images, y[both], draws["d"])
        errors = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        trained = "dg"
        if self.margin:
            lead = errors[fake].mean() - errors[real].mean()
            if lead > self.margin:
                trained = "d"
            elif -lead > self.margin and errors[real].mean() <= 0.7:
                trained = "g"
        self.trained.append(trained)
        self.descend("d", errors.mean() * ("d" in trained), inputs)
        logits = self._judge(self._generate(x[rest], y[rest], draws["g"]), y[rest], draws["g"])
        error = F.binary_cross_entropy_with_logits(logits, torch.ones_like(logits))
        self.descend("g", error * ("g" in trained), inputs)

    def _labelled(self, x, y, net):
        if not self.classes:
            return x
        label = F.one_hot(y, self.classes).double()
        if self.level:
            label = (
                dense(label, self.w, f"{net}.plane.dense").relu().reshape(len(x), 1, *x.shape[2:])
            )
        return torch.cat([x, label], 1)

    def _generate(self, x, y, draws):
        w, noise = self.w, 2 * draws["noise"] - 1
        if self.level == 0:
            h = dense(dense(self._labelled(noise, y, "g"), w, "g.first").relu(), w, "g.second")
            return dense(h.relu(), w, "g.out").reshape(x.shape)
        coarse = down(x, self.ladder[self.level - 1])
        low = F.interpolate(coarse, x.shape[2:], mode="bilinear", align_corners=True)
        h = self._labelled(torch.cat([low, noise.reshape(len(x), 1, *x.shape[2:])], 1), y, "g")
        if not self.large:
            h = conv(conv(h, w, "g.first", padding=3).relu(), w, "g.second", padding=3).relu()
            return low + conv(h, w, "g.out", padding=2)

        def layer(h, name, groups):
            return batch_norm(conv(h, w, f"g.{name}.0", padding="same", groups=groups).relu())

        h = layer(drop(layer(layer(h, "first", 1), "second", 4), draws["second"]), "third", 4)
        h = (h.unflatten(1, (-1, 2)).pow(2).sum(2) + 1e-8).sqrt()
        h = drop(layer(h, "fourth", 2), draws["fourth"])
        return low + batch_norm(conv(h, w, "g.out", padding=3), w, "g.norm")

    def _judge(self, x, y, draws):
        w = self.w
        if self.level == 0:
            h = dense(self._labelled(x.flatten(1), y, "d"), w, "d.first").relu()
            h = dense(drop(h, draws["hidden"]), w, "d.second").relu()
            return dense(drop(h, draws["features"]), w, "d.score")
        h = self._labelled(x, y, "d")
        if self.large:
            padding = "same" if x.shape[2] == 8 else "valid"
            for i, groups in enumerate((1, 4, 16)):
                h = conv(h, w, f"d.convs.{i}", groups=groups, padding=padding).relu()
            return dense(h.permute(0, 2, 3, 1).flatten(1), w, "d.score")
        h = conv(conv(h, w, "d.convs.0").relu(), w, "d.convs.1", stride=2).relu()
        return dense(drop(h.permute(0, 2, 3, 1).flatten(1), draws["features"]), w, "d.score")
