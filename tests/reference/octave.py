"""The octave recipe written straight from its description, one image and one layer at a time."""

import math

import torch
import torch.nn.functional as F

from tests.reference.pggan import ROOT2, act, dense, pool, stddev_channel, up
from tests.reference.plain import PlainLoop, batch_norm


def conv(x, w, name, gain=ROOT2):
    weight = w[f"{name}.weight"]
    scaled = weight * gain / math.sqrt(weight[0].numel())
    return F.conv2d(x, scaled, w.get(f"{name}.bias"), padding="same")


def styled(x, w, name, style, noise, doubles=False):
    kernel = w[f"{name}.conv.weight"]
    kernel = kernel.transpose(0, 1).flip(2, 3) if doubles else kernel
    factors = dense(style, w, f"{name}.style", 1) + 1
    outputs = []
    for image, m in zip(up(x) if doubles else x, factors, strict=True):
        own = kernel / math.sqrt(kernel[0].numel()) * m[:, None, None]
        own = own / (own.square().sum((1, 2, 3), keepdim=True) + 1e-8).sqrt()
        outputs.append(F.conv2d(image, own, padding="same"))
    x = torch.stack(outputs)
    plane = torch.stack([next(noise) for _ in range(x[0, 0].numel())], 1).view(-1, 1, *x.shape[2:])
    return ROOT2 * act(x + w[f"{name}.bias"] + w[f"{name}.noise_strength"] * plane)


def generator(w, noise, labels):
    latent = w["g.start.weight"].shape[1]
    z, planes = latent**0.5 * F.normalize(noise[:, :latent]), iter(noise[:, latent:].T)
    z = (z + w["g.classes.weight"][labels]) / ROOT2 if "g.classes.weight" in w else z
    style = act(dense(act(dense(z, w, "g.mapping.0")), w, "g.mapping.1"))

    def picture(x, name):
        m = dense(style, w, f"{name}.picture.style", 1) + 1
        return 0.25 * conv(x * m[:, :, None, None], w, f"{name}.picture.conv", 1)

    x = dense(z, w, "g.start", 1).reshape(len(z), 4, 4, -1).permute(0, 3, 1, 2)
    x = styled(x, w, "g.first", style, planes)
    rgb = picture(x, "g")
    for name in sorted({name[:11] for name in w if name.startswith("g.octaves.")}):
        x = styled(
            styled(x, w, f"{name}.up", style, planes, True), w, f"{name}.conv", style, planes
        )
        rgb = F.interpolate(rgb, scale_factor=2, mode="bilinear") + picture(x, name)
    return rgb


def pixel_critic(w, images, labels):
    x = act(conv(images, w, "d.read"))
    for name in sorted({name[:10] for name in w if name.startswith("d.blocks.")}, reverse=True):
        # The product folds the division into this layer, which scales its bias by √2.
        h = conv(act(conv(x, w, f"{name}.first")), w, f"{name}.second")
        h = h + (ROOT2 - 1) * w[f"{name}.second.bias"][:, None, None]
        x = (act(pool(h)) + conv(pool(x), w, f"{name}.shortcut", 1)) / ROOT2
    x = act(conv(x, w, "d.conv") + stddev_channel(x, 4) * w["d.spread_weight"])
    h = act(dense(x.permute(0, 2, 3, 1).flatten(1), w, "d.dense"))
    by_class = (
        (h * w["d.classes.weight"][labels]).sum(1) / 128**0.5 if "d.classes.weight" in w else 0
    )
    return dense(h, w, "d.score", 1)[:, 0] + by_class


def augment(x, coins):
    """All three augmentations, of one image."""
    side, (brightness, saturation, contrast, *places) = x.shape[1], coins.tolist()
    x = x + brightness - 0.5
    x = (x - x.mean(0)) * 2 * saturation + x.mean(0)
    x = (x - x.mean()) * (contrast + 0.5) + x.mean()
    reach = side // 8
    down, across = (int(u * (2 * reach + 1)) - reach for u in places[:2])
    x = F.pad(x, (across, -across, down, -down))
    top, left = (int(u * side) - side // 4 for u in places[2:])
    mask = torch.ones(side, side)
    mask[max(top, 0) : top + side // 2, max(left, 0) : left + side // 2] = 0
    return x * mask


class Trainer(PlainLoop):
    def __init__(self, nets, dino, *, side, taps, gamma):
        """`dino` is the transformers library's model, or None."""
        self.dino, self.side, self.taps, self.gamma = dino, side, taps if dino else (), gamma
        self.gaps = {}
        super().__init__(nets)

    def optimizer(self, parameters):
        names = {parameter: name for name, parameter in self.w.items()}
        rates = {"g.mapping": 0.0005, "g.": 0.005, "": 0.004}
        groups = [
            {"params": [p], "lr": next(lr for k, lr in rates.items() if names[p].startswith(k))}
            for p in parameters
        ]
        return torch.optim.Adam(groups, betas=(0.0, 0.99))

    def step(self, batches):
        inputs, *lazy = batches
        for net, sign in (("d", -1), ("g", 1)):
            fakes = generator(self.w, inputs.draws["noise"].double(), inputs.labels)
            reals, fakes = (
                self._augmented(self._reals(inputs), inputs, "reals"),
                self._augmented(fakes, inputs, "fakes"),
            )
            scores = [pixel_critic(self.w, x, inputs.labels) for x in (reals, fakes)]
            loss, w = F.softplus(sign * (scores[0] - scores[1])).mean(), self.normalised("heads.")
            for index, pair in enumerate(
                zip(self._tokens(reals), self._tokens(fakes), strict=True)
            ):
                joined = self._head(w, f"heads.{index}", torch.cat(pair), inputs.labels.repeat(2))
                real, fake = joined.chunk(2)
                loss = loss + F.softplus(sign * (real - fake)).mean() / len(self.taps)
                if net == "g":
                    loss = loss + 5 * self._moments(index, *pair) / len(self.taps)
            self.descend(net, loss, inputs)
        for inputs in lazy:
            x = self._reals(inputs).requires_grad_()
            scores = pixel_critic(self.w, self._augmented(x, inputs, "reals"), inputs.labels)
            (slope,) = torch.autograd.grad(scores.sum(), x, create_graph=True)
            penalty = 8 * self.gamma * slope.square().sum((1, 2, 3)).mean()
            # The whole pixel critic takes the step, even where the gradient is zero.
            self.descend("d", penalty + 0 * scores.sum(), inputs)

    def _moments(self, tap, real, fake):
        """The running gaps' root mean squares, differentiated through this batch's share."""
        real, fake = (x.transpose(0, 1).flatten(1) for x in (real, fake))
        mean, std = real.mean(1, keepdim=True), (real.var(1, keepdim=True) + 1e-8).sqrt()
        real, fake, total = (real - mean) / std, (fake - mean) / std, 0
        gaps = {1: fake.mean(1), 4: (fake @ fake.T - real @ real.T) / real.shape[1]}
        for weight, gap in gaps.items():
            running = 0.9 * self.gaps.get((tap, weight), 0) + 0.1 * gap
            self.gaps[tap, weight] = running.detach()
            total = total + weight * running.square().mean().sqrt() / 0.1
        return total

    def _reals(self, inputs):
        images = inputs.pixels.permute(0, 3, 1, 2).double() / 127.5 - 1
        pairs = zip(images, inputs.draws["mirror"], strict=True)
        return torch.stack([image.flip(2) if coin < 0.5 else image for image, coin in pairs])

    def _augmented(self, images, inputs, draw):
        return torch.stack(list(map(augment, images, inputs.draws[draw])))

    def _tokens(self, images):
        if not self.dino:
            return []
        mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        images = (F.interpolate((images + 1) / 2, self.side, mode="bilinear") - mean) / std
        states = self.dino(images, output_hidden_states=True).hidden_states
        grids = ((states[tap][:, 1:] + states[tap][:, :1]).mT for tap in self.taps)
        return [grid.unflatten(2, (self.side // 14, -1)) for grid in grids]

    def _head(self, w, name, x, labels):
        def layer(x, part):
            return F.conv2d(x, w[f"{name}.{part}.weight"], padding="same")

        h = act(batch_norm(layer(x, "first"), w, f"{name}.first_norm"))
        h = (h + act(batch_norm(layer(h, "second"), w, f"{name}.second_norm"))) / ROOT2
        if f"{name}.classes.weight" not in w:
            return layer(h, "score")[:, 0]
        by_class = torch.einsum("nchw,nc->nhw", h, w[f"{name}.classes.weight"][labels])
        return layer(h, "score")[:, 0] + by_class / h.shape[1] ** 0.5
