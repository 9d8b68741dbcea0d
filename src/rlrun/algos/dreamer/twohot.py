"""How a network predicts one number, such as a reward: directly, or as a distribution over bins."""

import torch
from torch import Tensor, nn


def symlog(values: Tensor) -> Tensor:
    """sign(x) log(1 + |x|): the identity near zero, and a logarithm far from it."""
    return values.sign() * values.abs().log1p()


def symexp(values: Tensor) -> Tensor:
    """The inverse of `symlog`."""
    return values.sign() * values.abs().expm1()


class Regression(nn.Module):
    """The one output is the number."""

    width = 1

    def mean(self, outputs: Tensor) -> Tensor:
        return outputs.squeeze(-1)

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return 0.5 * (outputs.squeeze(-1) - target).square()


class TwoHot(nn.Module):
    """The outputs are logits of bins that are evenly spaced in `symlog`. The gradient is bounded for any target."""

    bins: Tensor

    def __init__(self, width: int, limit: float) -> None:
        super().__init__()
        self.width = width
        positions = torch.linspace(-limit, limit, width)
        self.register_buffer("bins", symexp((positions - positions.flip(0)) / 2), persistent=False)

    def mean(self, outputs: Tensor) -> Tensor:
        probabilities = outputs.softmax(-1)
        # Mirrored bins are paired first. Otherwise the rounding error of the outermost would swamp the sum.
        return (probabilities - probabilities.flip(-1)) @ self.bins / 2

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """The cross-entropy with the weights on two neighbouring bins whose mean is the target."""
        below = (torch.bucketize(target.contiguous(), self.bins) - 1).clamp(0, self.width - 2)
        low, high = self.bins[below], self.bins[below + 1]
        both = outputs.log_softmax(-1).gather(-1, torch.stack([below, below + 1], -1))
        return -both[..., 0].lerp(both[..., 1], ((target - low) / (high - low)).clamp(0, 1))


Scalar = Regression | TwoHot


def build_scalar(bins: int | None, limit: float) -> Scalar:
    return TwoHot(bins, limit) if bins else Regression()
