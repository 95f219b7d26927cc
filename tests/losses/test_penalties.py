import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from octavegan.losses.penalties import gradient_norms


@given(
    side=st.integers(7, 10),
    kernel=st.integers(1, 3),
    stride=st.integers(1, 3),
    padding=st.integers(0, 2),
    dilation=st.integers(1, 2),
    groups=st.sampled_from([1, 2]),
    bias=st.booleans(),
)
def test_slopes_differentiate_as_pytorchs_own_convolution_does(side, kernel, bias, **geometry):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(4, 6, kernel, bias=bias, **geometry).double()
    images = torch.randn(2, 4, side, side + 1, dtype=torch.float64, requires_grad=True)

    def score(x):
        return F.softplus(layer(x)).square().sum((1, 2, 3))

    (plain,) = torch.autograd.grad(score(images).sum(), images, create_graph=True)
    expected = torch.autograd.grad(plain.flatten(1).norm(dim=1).sum(), layer.parameters())
    actual = torch.autograd.grad(gradient_norms(score, images).sum(), layer.parameters())
    torch.testing.assert_close(actual, expected)


def test_any_critics_convolutions_avoid_the_slow_second_derivative():
    layer = torch.nn.Conv2d(3, 4, 3)
    nodes = [
        gradient_norms(lambda x: layer(x).square().sum((1, 2, 3)), torch.randn(2, 3, 8, 8)).grad_fn
    ]
    for node in nodes:
        nodes += [parent for parent, _ in node.next_functions if parent]
    names = {node.name() for node in nodes}
    assert "_ConvolutionBackward" in names
    assert "ConvolutionBackwardBackward0" not in names
