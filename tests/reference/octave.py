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


def pooled(x, side):
    return F.adaptive_avg_pool2d(x, side).flatten(-3)


class Base:
    """The mixture's clusters, written out at full length and used one image at a time."""

    def __init__(self, mixture):
        self.shape, self.shares = mixture.shape, mixture.shares.double()
        self.own = {name: p.double() for name, p in mixture.named_parameters()}
        self.means = self.own["origin"] + self.own["means"] @ self.own["basis"]
        self.factors = self.own["factors"] @ self.own["basis"]
        self.clusters, self.rank = self.factors.shape[:2]

    def for_real(self, image, taps, label, noise, coin):
        """The picture and the token map of the fake that meets this real."""
        own, vector, summary = self.own, image.flatten(), pooled(image, 8)
        if taps:
            tokens = torch.einsum("dc,chw->dhw", own["projection.weight"], torch.cat(taps))
            tokens = tokens - own["projection.mean"]
            vector = torch.cat([vector, own["token_scale"] * tokens.flatten()])
            summary = torch.cat([summary, pooled(tokens, 2)])
        distances = (own["centres"] - own["summary_scale"] * summary).norm(dim=1)
        cluster = min(self.shares[label].nonzero()[:, 0], key=lambda k: distances[k])
        code, first, second = noise.split([self.rank, self.clusters, self.clusters])
        if coin < 0.75:
            found = (vector - self.means[cluster]) @ torch.linalg.pinv(self.factors[cluster], 1e-6)
            code = 0.91**0.5 * (found / 1.8).clamp(-0.98, 0.98).atanh() / 0.78 + 0.3 * code
        code = 1.8 * (0.78 * code).tanh()
        weights, blend = torch.zeros(self.clusters).double(), max(0.5 - 4 * coin, 0)
        weights[cluster] += 1 - blend
        weights[(self.shares[label] / (first**2 + second**2)).argmax()] += blend
        vector = weights @ (self.means + code @ self.factors / weights.norm())
        picture, tokens = vector.tensor_split([image.numel()])
        return picture.view(self.shape), (tokens / own["token_scale"]).view(
            32, *[2 * bool(taps)] * 2
        )


def generator(w, noise, labels, base=None, base_noise=0):
    """`base` is a batch of pictures and one of token maps, which may be empty."""
    latent = w["g.start.weight"].shape[1]
    z, planes = (
        latent**0.5 * F.normalize(noise[:, :latent]),
        iter(noise[:, latent + base_noise :].T),
    )
    if base:
        seen = dense(pooled(base[0], 4), w, "g.base_styles.0", 1)
        if base[1].numel():
            seen = seen + dense(pooled(base[1], 2), w, "g.base_styles.1", 1)
        z = latent**0.5 * F.normalize(seen) + noise[:, :latent] / 2
    z = (z + w["g.classes.weight"][labels]) / ROOT2 if "g.classes.weight" in w else z
    style = act(dense(act(dense(z, w, "g.mapping.0")), w, "g.mapping.1"))

    def picture(x, name):
        m = dense(style, w, f"{name}.picture.style", 1) + 1
        return 0.25 * conv(x * m[:, :, None, None], w, f"{name}.picture.conv", 1)

    def at(side):
        return F.adaptive_avg_pool2d(base[0], side)

    def with_base(x, level):
        """Up to 16 px, where every level is a coarse one."""
        if not base:
            return x
        name, side = f"g.base_inputs.{level}", x.shape[2]
        band = at(side) - F.interpolate(at(side // 2), side, mode="bilinear") if level else 0
        x = (x + w[f"{name}.positions"]) / 2 + conv(at(side) + 4 * band, w, f"{name}.pixels", 2)
        if base[1].numel():
            x = x + conv(F.interpolate(base[1], side, mode="bilinear"), w, f"{name}.tokens", 0.7)
        return x

    x = dense(z, w, "g.start", 0.3 if base else 1).reshape(len(z), 4, 4, -1).permute(0, 3, 1, 2)
    x = styled(with_base(x, 0), w, "g.first", style, planes)
    rgb = picture(x, "g")
    for level, name in enumerate(sorted({n[:11] for n in w if n.startswith("g.octaves.")}), 1):
        x = with_base(styled(x, w, f"{name}.up", style, planes, True), level)
        x = styled(x, w, f"{name}.conv", style, planes)
        rgb = F.interpolate(rgb, scale_factor=2, mode="bilinear") + picture(x, name)
    return rgb + base[0] if base else rgb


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
        self.gaps, self.has_pixel_critic = {}, any(True for _ in nets["d"].parameters())
        self.base = nets["g"].mixture and Base(nets["g"].mixture)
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
            fakes = self._fakes(inputs)
            gaps = (fakes - self._reals(inputs)).abs().mean((1, 2, 3))
            reals, fakes = (
                self._augmented(self._reals(inputs), inputs, "reals"),
                self._augmented(fakes, inputs, "reals" if self.base else "fakes"),
            )
            loss, w = 0, self.normalised("heads.")
            if self.has_pixel_critic:
                scores = [pixel_critic(self.w, x, inputs.labels) for x in (reals, fakes)]
                loss = F.softplus(sign * (scores[0] - scores[1])).mean()
            for index, pair in enumerate(
                zip(self._tokens(reals), self._tokens(fakes), strict=True)
            ):
                joined = self._head(w, f"heads.{index}", torch.cat(pair), inputs.labels.repeat(2))
                real, fake = joined.chunk(2)
                loss = loss + F.softplus(sign * (real - fake)).mean() / len(self.taps)
                if net == "g":
                    loss = loss + 25 * self._moments(index, *pair) / len(self.taps)
                if net == "g" and self.base and index:
                    squares = (pair[1] - pair[0]) ** 2 / pair[0].var((0, 2, 3), keepdim=True)
                    total = squares[inputs.random["pairs"] < 0.75].mean((1, 2, 3)).sum()
                    loss = loss + 6 * total / (0.75 * len(gaps)) / (len(self.taps) - 1)
            if net == "g" and self.base:
                total = (1 + 100 * gaps[inputs.random["pairs"] < 0.75]).log().sum()
                loss = loss + 3 * total / (0.75 * len(gaps))
            self.descend(net, loss, inputs)
        for inputs in lazy:
            x = self._reals(inputs).requires_grad_()
            scores = pixel_critic(self.w, self._augmented(x, inputs, "reals"), inputs.labels)
            (slope,) = torch.autograd.grad(scores.sum(), x, create_graph=True)
            penalty = 8 * self.gamma * slope.square().sum((1, 2, 3)).mean()
            # The whole pixel critic takes the step, even where the gradient is zero.
            self.descend("d", penalty + 0 * scores.sum(), inputs)

    def _fakes(self, inputs):
        noise, labels = inputs.random["noise"].double(), inputs.labels
        if not self.base:
            return generator(self.w, noise, labels)
        reals, length = self._reals(inputs), self.base.rank + 2 * self.base.clusters
        taps = self._tokens(self._augmented(reals, inputs, "reals"))[1:]
        own = noise[:, self.w["g.start.weight"].shape[1] :][:, :length]
        bases = [
            self.base.for_real(reals[i], [tap[i] for tap in taps], labels[i], own[i], coin)
            for i, coin in enumerate(inputs.random["pairs"].tolist())
        ]
        return generator(
            self.w, noise, labels, [*map(torch.stack, zip(*bases, strict=True))], length
        )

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
        pairs = zip(images, inputs.random["mirror"], strict=True)
        return torch.stack([image.flip(2) if coin < 0.5 else image for image, coin in pairs])

    def _augmented(self, images, inputs, draw):
        return torch.stack(list(map(augment, images, inputs.random[draw])))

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
