import numpy as np
import torch

from octavegan.core.optim import Adam
from octavegan.core.soap import Soap


def reference(weight, gradients, lr, momentum):
    """The paper's algorithm for a kernel [outputs, inputs, taps], with momentum kept unrotated."""
    bases = [np.eye(side) for side in weight.shape]
    covariances, mean, square = [0, 0, 0], 0, 0

    def rotate(x, matrices):
        return np.einsum("abc,ai,bj,ck->ijk", x, *matrices)

    for done, g in enumerate(gradients):
        if done in (4, 16):
            new = [np.linalg.eigh(each)[1] for each in covariances]
            square = rotate(square, [(a.T @ b) ** 2 for a, b in zip(bases, new, strict=True)])
            bases = new
        mean = momentum * mean + (1 - momentum) * g
        square = 0.97 * square + 0.03 * rotate(g, bases) ** 2
        step = rotate(mean, bases) / (1 - momentum ** (done + 1))
        step /= np.sqrt(square / (1 - 0.97 ** (done + 1))) + 1e-8
        weight = weight - 6 * lr * rotate(step, [basis.T for basis in bases])
        for axis, formula in enumerate(("abc,xbc->ax", "abc,axc->bx", "abc,abx->cx")):
            covariances[axis] = 0.97 * covariances[axis] + 0.03 * np.einsum(formula, g, g)
    return weight


def test_steps_match_the_papers_algorithm():
    random = np.random.default_rng(0)
    start, gradients = random.normal(size=(5, 4, 9)), random.normal(size=(20, 5, 4, 9))
    kernel = torch.tensor(start).view(5, 4, 3, 3).contiguous(memory_format=torch.channels_last)
    bias, twin = torch.zeros(5), torch.zeros(5)
    soap = Soap([bias, kernel], (0.0, 0.99), [1.0, 0.5], [False, True], momentum=0.8)
    adam, hparams = Adam([twin], (0.0, 0.99)), {"lr": torch.tensor(0.25)}
    for steps, gradient in enumerate(torch.tensor(gradients)):
        soap.update_preconditioner(steps)
        soap.step({0: gradient[:, 0, 0].float(), 1: gradient.view(5, 4, 3, 3)}, hparams)
        adam.step({0: gradient[:, 0, 0].float()}, hparams)
    np.testing.assert_allclose(
        kernel.flatten(2), reference(start, gradients, 0.125, 0.8), atol=1e-5
    )
    assert torch.equal(bias, twin)
    assert bias.any()
