"""The skeleton of a plain float64 loop, which shares only its first weights with the product."""

import re

import torch
import torch.nn.functional as F

ORIGINAL = ".parametrizations.weight.original"


class PlainLoop:
    def __init__(self, nets):
        tensors = {
            n: t.detach().double().contiguous().clone() for n, t in nets.state_dict().items()
        }
        trained = [name for name, p in nets.named_parameters() if p.requires_grad]
        self.w = {name: tensors.pop(name).requires_grad_() for name in trained}
        self.buffers = tensors
        self.average = {n: p.detach().clone() for n, p in self.w.items() if n.startswith("g.")}
        self.groups = {"g": list(self.average), "d": [n for n in self.w if n not in self.average]}
        self.optimizers = {
            k: self.optimizer([self.w[n] for n in g]) for k, g in self.groups.items()
        }
        self.gradients = {}

    def descend(self, net, loss, inputs):
        self.optimizers[net].zero_grad()
        loss.backward(inputs=[self.w[name] for name in self.groups[net]])
        found = {name: self.w[name].grad for name in self.groups[net]}
        self.gradients |= {name: grad.clone() for name, grad in found.items() if grad is not None}
        self.optimizers[net].step()
        if net == "g":
            decay = inputs.hparams["ema_decay"].item()
            for name, average in self.average.items():
                self.average[name] = decay * average + (1 - decay) * self.w[name].detach()

    def normalised(self, *prefixes):
        """The weights, after one power iteration of each spectral norm under those prefixes."""
        w = dict(self.w)
        for name in self.w:
            if name.startswith(prefixes) and not re.search("bias|_norm|classes", name):
                layer, matrix = name.removesuffix(ORIGINAL), self.w[name].flatten(1)
                key = f"{layer}.parametrizations.weight.0._v"
                u = F.normalize(matrix.detach() @ self.buffers[key], dim=0)
                v = self.buffers[key] = F.normalize(matrix.detach().T @ u, dim=0)
                w[f"{layer}.weight"] = self.w[name] / (u @ matrix @ v)
        return w


def batch_norm(x, w=None, name=None):
    variance, mean = torch.var_mean(x, (0, 2, 3), correction=0, keepdim=True)
    x = (x - mean) / (variance + 1e-5).sqrt()
    return x * w[f"{name}.weight"][:, None, None] + w[f"{name}.bias"][:, None, None] if w else x
