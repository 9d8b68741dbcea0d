"""Distributions over a world model's stochastic state. Noise comes from outside, so a whole sequence's is one draw."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

LEAST_STD = 0.1
UNIFORM_SHARE = 0.01  # mixed into each categorical, which bounds the KL


class Gaussian(NamedTuple):
    """A diagonal Gaussian."""

    mean: Tensor
    std: Tensor

    @staticmethod
    def of(outputs: Tensor) -> "Gaussian":
        mean, spread = outputs.chunk(2, -1)
        return Gaussian(mean, functional.softplus(spread) + LEAST_STD)

    def sample(self, noise: Tensor) -> Tensor:
        return torch.addcmul(self.mean, self.std, noise)

    def detach(self) -> "Gaussian":
        return Gaussian(self.mean.detach(), self.std.detach())

    def kl_from(self, other: "Latent") -> Tensor:
        """KL(self || other), summed over the last axis."""
        assert isinstance(other, Gaussian)
        ratio, shift = self.std / other.std, (self.mean - other.mean) / other.std
        return (0.5 * (ratio.square() + shift.square() - 1) - ratio.log()).sum(-1)


class Categoricals(NamedTuple):
    """Independent categoricals. A sample is their one-hot codes, flattened."""

    probabilities: Tensor  # [..., class, variable]: sums over a few classes are slow along the last axis

    @staticmethod
    def of(outputs: Tensor, classes: int) -> "Categoricals":
        probabilities = outputs.unflatten(-1, (classes, -1)).softmax(-2)
        return Categoricals((1 - UNIFORM_SHARE) * probabilities + UNIFORM_SHARE / classes)

    @property
    def mean(self) -> Tensor:
        """Finer than the mode, whose rounding makes a policy's actions jitter."""
        return self.probabilities.flatten(-2)

    def sample(self, noise: Tensor) -> Tensor:
        """By Gumbel noise; with zeros, the mode. The gradient passes straight through to the probabilities."""
        fixed = self.probabilities.detach()
        chosen = (fixed.log() + noise.view_as(fixed)).max(-2, keepdim=True).indices
        code = chosen == torch.arange(fixed.shape[-2], device=fixed.device)[:, None]
        return (code + (self.probabilities - fixed)).flatten(-2)

    def detach(self) -> "Categoricals":
        return Categoricals(self.probabilities.detach())

    def kl_from(self, other: "Latent") -> Tensor:
        """KL(self || other), summed over the variables."""
        assert isinstance(other, Categoricals)
        return (self.probabilities * (self.probabilities / other.probabilities).log()).sum((-2, -1))


Latent = Gaussian | Categoricals
