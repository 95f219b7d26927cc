"""Progressive GAN written straight from its formulas, with none of the product's shortcuts.

It shares only the weights: `w` maps the product's parameter names to float64 leaves.
"""

import math

import torch
import torch.nn.functional as F

ROOT2 = math.sqrt(2)


def act(x):
    return torch.maximum(x, 0.2 * x)


def norm(x):
    return x / ((x**2).mean(1, keepdim=True) + 1e-8).sqrt()


def up(x):
    return x.repeat_interleave(2, 2).repeat_interleave(2, 3)


def pool(x):
    return (x[..., ::2, ::2] + x[..., 1::2, ::2] + x[..., ::2, 1::2] + x[..., 1::2, 1::2]) / 4


def conv(x, w, name, gain=ROOT2, weight=None):
    weight = w[f"{name}.weight"] if weight is None else weight
    scaled = weight * gain / math.sqrt(weight[0].numel())
    return F.conv2d(x, scaled, w[f"{name}.bias"], padding="same")


def dense(x, w, name, gain=ROOT2):
    return x @ w[f"{name}.weight"].T * gain / math.sqrt(x.shape[1]) + w.get(f"{name}.bias", 0)


def generator(w, z, level, alpha):
    x = dense(norm(z), w, "g.blocks.0.dense", ROOT2 / 4).reshape(len(z), 4, 4, -1)
    x = norm(act(x.permute(0, 3, 1, 2) + w["g.blocks.0.bias"][:, None, None]))
    x = norm(act(conv(x, w, "g.blocks.0.conv")))
    for i in range(1, level + 1):
        before = x
        weight = w[f"g.blocks.{i}.up.weight"].transpose(0, 1).flip(2, 3)
        x = norm(act(conv(up(x), w, f"g.blocks.{i}.up", weight=weight)))
        x = norm(act(conv(x, w, f"g.blocks.{i}.conv")))
    new = conv(x, w, f"g.rgb.{level}", 1)
    if level == 0:
        return new
    return (1 - alpha) * up(conv(before, w, f"g.rgb.{level - 1}", 1)) + alpha * new


def stddev_channel(x, group):
    count = len(x) // group
    spreads = [(x[i % count :: count].var(0, correction=0) + 1e-8).sqrt() for i in range(len(x))]
    return torch.stack([s.mean() for s in spreads])[:, None, None, None].expand(-1, 1, 4, 4)


def critic(w, images, level, alpha, group, normals=None, strength=0):
    columns = iter(normals.T) if normals is not None else None

    def noisy(x):
        if columns is None:
            return x
        n = torch.stack([next(columns) for _ in range(x.shape[1])], 1)
        return x * (1 + strength * math.sqrt(x.shape[1]) * n)[:, :, None, None]

    x = act(conv(images, w, f"d.rgb.{level}"))
    for i in range(level, 0, -1):
        x = act(conv(noisy(x), w, f"d.blocks.{i}.first"))
        x = pool(act(conv(noisy(x), w, f"d.blocks.{i}.second")))
        if i == level:
            x = (1 - alpha) * act(conv(pool(images), w, f"d.rgb.{level - 1}")) + alpha * x
    x = torch.cat([x, stddev_channel(x, group)], 1)
    weight = torch.cat([w["d.blocks.0.conv.weight"], w["d.blocks.0.conv.scalar_weight"]], 1)
    x = noisy(act(conv(noisy(x), w, "d.blocks.0.conv", weight=weight)))
    x = act(dense(x.permute(0, 2, 3, 1).flatten(1), w, "d.blocks.0.dense"))
    return dense(x, w, "d.blocks.0.out", 1)


class Trainer:
    """A plain loop: `backward()`, `torch.optim.Adam`, and a moving average."""

    def __init__(self, nets, level, *, loss, target, group, classes, mirror, simultaneous, final):
        self.w = {n: p.detach().double().contiguous().clone() for n, p in nets.named_parameters()}
        self.average = {n: p.clone() for n, p in self.w.items() if n.startswith("g.")}
        self.groups = {
            k: [p.requires_grad_() for n, p in self.w.items() if n[0] == k] for k in "dg"
        }
        self.adam = {k: torch.optim.Adam(ps, betas=(0.0, 0.99)) for k, ps in self.groups.items()}
        self.level, self.loss, self.target, self.group = level, loss, target, group
        self.classes, self.mirror, self.simultaneous = classes, mirror, simultaneous
        self.d = nets["noise"].confidence.item() if loss == "lsgan" else 0
        self.final, self.gradients = final, {}  # the side at which the penalty is taken

    def step(self, inputs):
        draws = {name: draw.double() for name, draw in inputs.random.items()}
        alpha, labels = inputs.hparams["alpha"].item(), inputs.labels
        batch = len(labels)

        def fake(z):
            z = torch.cat([z, F.one_hot(labels, self.classes)], 1) if self.classes else z
            return generator(self.w, z, self.level, alpha)

        def judge(images, normals=None):
            strength = 0.2 * max(0, self.d - 0.5) ** 2
            out = critic(self.w, images, self.level, alpha, self.group, normals, strength)
            return out[:, 0], F.cross_entropy(out[:, 1:], labels) if self.classes else 0

        x = inputs.pixels.permute(0, 3, 1, 2).double() / 127.5 - 1
        if self.level:
            x = (1 - alpha) * up(pool(x)) + alpha * x
        if self.mirror:
            x = torch.stack(
                [i.flip(2) if u < 0.5 else i for i, u in zip(x, draws["mirror"], strict=True)]
            )
        fakes = fake(draws["d.z"])
        halves = draws["d.gains"].split(batch) if self.loss == "lsgan" else (None, None)
        (real_score, real_ce), (fake_score, fake_ce) = judge(x, halves[0]), judge(fakes, halves[1])
        if self.loss == "lsgan":
            d_loss = real_score**2 + 0.1 * (fake_score - 1) ** 2
            self.d = 0.9 * self.d + 0.1 * min(max(fake_score.mean().item(), 0), 1)
        else:
            u = draws["mix"][:, None, None, None]
            mixed = F.interpolate((1 - u) * x + u * fakes, self.final).detach().requires_grad_()
            score = judge(F.adaptive_avg_pool2d(mixed, x.shape[2:]))[0]
            (slope,) = torch.autograd.grad(score.sum(), mixed, create_graph=True)
            penalty = (slope.flatten(1).norm(dim=1) - self.target) ** 2 / self.target**2
            d_loss = fake_score - real_score + 10 * penalty + 0.001 * real_score**2
        self._backward("d", d_loss.mean() + real_ce + fake_ce)

        if not self.simultaneous:
            self._descend("d", inputs)
            fake_score, fake_ce = judge(fake(draws["g.z"]), draws.get("g.gains"))
        g_loss = fake_score**2 if self.loss == "lsgan" else -fake_score
        self._backward("g", g_loss.mean() + fake_ce)
        if self.simultaneous:
            self._descend("d", inputs)
        self._descend("g", inputs)
        decay = inputs.hparams["ema_decay"].item()
        for name, average in self.average.items():
            self.average[name] = decay * average + (1 - decay) * self.w[name].detach()

    def _backward(self, net, loss):
        self.adam[net].zero_grad()
        loss.backward(inputs=self.groups[net], retain_graph=True)
        self.gradients |= {
            n: p.grad for n, p in self.w.items() if n[0] == net and p.grad is not None
        }

    def _descend(self, net, inputs):
        self.adam[net].param_groups[0]["lr"] = inputs.hparams["lr"].item()
        self.adam[net].step()
