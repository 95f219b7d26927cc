"""A linear probe (Alain and Bengio, 2016): how well one linear layer reads classes off features."""

import torch
import torch.nn.functional as F
from torch import Tensor

MAX_ITERATIONS = 200


def probe_accuracy(features: Tensor, labels: Tensor) -> float:
    """Fits a logistic regression to the first half of `features` [N, F]; tests it on the rest."""
    (known, unseen), (known_labels, unseen_labels) = features.double().chunk(2), labels.chunk(2)
    std, mean = torch.std_mean(known, 0, correction=0)
    std = torch.where(std > 0, std, torch.inf)  # a dead unit says nothing
    weight, bias = logistic_regression((known - mean) / std, known_labels, int(labels.max()) + 1)
    guesses = F.linear((unseen - mean) / std, weight, bias).argmax(1)
    return (guesses == unseen_labels).double().mean().item()


@torch.enable_grad()
def logistic_regression(features: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """The likeliest weight [classes, F] under an N(0, 1) prior, and its bias."""
    weight = features.new_zeros(classes, features.shape[1], requires_grad=True)
    bias = features.new_zeros(classes, requires_grad=True)
    lbfgs = torch.optim.LBFGS(
        [weight, bias], max_iter=MAX_ITERATIONS, history_size=20, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        lbfgs.zero_grad()
        prior = weight.square().sum() / (2 * len(features))
        total = F.cross_entropy(F.linear(features, weight, bias), labels) + prior
        total.backward()
        return total.detach()

    lbfgs.step(loss)
    return weight.detach(), bias.detach()
