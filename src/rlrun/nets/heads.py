"""Action distributions, written out because `torch.distributions` costs more than a small network does.

A head turns `width` outputs of a network into a distribution's parameters, `dist_params`. A `sample` is what
log-probabilities are taken of, and `action` converts it to the env's units.
"""

import math

import torch
from torch import Tensor, nn

from rlrun.envs.actions import Actions
from rlrun.nets.actions import FORBIDDEN, Bounds, Choices, draw, total_of

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class CategoricalHead(nn.Module):
    """Independent categorical distributions, with optional action masks."""

    def __init__(self, actions: Actions) -> None:
        super().__init__()
        self.choices = Choices(actions)
        self.width = self.choices.width

    def forward(self, logits: Tensor, mask: Tensor | None) -> Tensor:
        """Log-probabilities, [batch, choice, value]."""
        return self.choices.arrange(logits, mask).log_softmax(-1)

    def sample(self, dist_params: Tensor, explore: bool) -> Tensor:
        return draw(dist_params) if explore else dist_params.argmax(-1)

    def log_probability(self, dist_params: Tensor, sample: Tensor) -> Tensor:
        return total_of(dist_params, sample)

    def soft_loss(self, dist_params: Tensor, sample: Tensor, smoothing: float, enough: float) -> Tensor:
        """A cloning loss that leaves room to explore.

        The share `smoothing` of the target is spread over all allowed values. A probability of `enough` isn't raised.
        """
        is_allowed = dist_params > FORBIDDEN / 2
        of_uniform = ((dist_params * is_allowed).sum(2) / is_allowed.sum(2)).sum(1)
        return -total_of(dist_params.clamp(max=math.log(enough)), sample).lerp(of_uniform, smoothing)

    def entropy(self, dist_params: Tensor) -> Tensor:
        return -(dist_params.exp() * dist_params).sum((1, 2))

    def overshoot(self, dist_params: Tensor) -> None:
        return None

    def action(self, sample: Tensor) -> Tensor:
        return self.choices.action(sample)


class GaussianHead(nn.Module):
    """A diagonal Gaussian in which -1 and 1 are the bounds. Samples beyond them are clipped for the env."""

    def __init__(self, actions: Actions, init_log_std: float) -> None:
        super().__init__()
        self.bounds = Bounds(actions)
        self.width = self.bounds.width
        self.log_std = nn.Parameter(torch.full((self.width,), init_log_std))

    def forward(self, means: Tensor, mask: Tensor | None) -> Tensor:
        return means

    def sample(self, dist_params: Tensor, explore: bool) -> Tensor:
        return dist_params + self.log_std.exp() * torch.randn_like(dist_params) if explore else dist_params

    def log_probability(self, dist_params: Tensor, sample: Tensor) -> Tensor:
        return gaussian_log_density((sample - dist_params) * (-self.log_std).exp(), self.log_std).sum(1)

    def soft_loss(self, dist_params: Tensor, sample: Tensor, smoothing: float, enough: float) -> Tensor:
        """It fits the means alone, and leaves the deviations as they are."""
        return ((sample - dist_params) * (-self.log_std.detach()).exp()).square().sum(1) / 2

    def entropy(self, dist_params: Tensor) -> Tensor:
        return (self.log_std + 0.5 + _LOG_SQRT_2PI).sum().expand(dist_params.shape[0])

    def overshoot(self, dist_params: Tensor) -> Tensor:
        """The squared distance of the mean beyond the bounds, where all samples act alike and learning stalls."""
        return (dist_params - self.bounds.clip(dist_params.detach())).square().sum(1)

    def action(self, sample: Tensor) -> Tensor:
        return self.bounds.action(sample)


class HybridHead(nn.Module):
    """Choices and numbers, independent of each other. Parameters, samples and actions have them side by side."""

    def __init__(self, actions: Actions, init_log_std: float) -> None:
        super().__init__()
        self.categorical, self.gaussian = CategoricalHead(actions.choices), GaussianHead(actions.numbers, init_log_std)
        self.width, self.numbers = self.categorical.width + self.gaussian.width, self.gaussian.width

    def forward(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        logits, means = self._split(outputs)
        return torch.cat([self.categorical(logits, mask).flatten(1), means], 1)

    def sample(self, dist_params: Tensor, explore: bool) -> Tensor:
        log_probabilities, means = self._parameters_of_each(dist_params)
        chosen = self.categorical.sample(log_probabilities, explore)
        return torch.cat([chosen.float(), self.gaussian.sample(means, explore)], 1)

    def log_probability(self, dist_params: Tensor, sample: Tensor) -> Tensor:
        (log_probabilities, means), (chosen, numbers) = self._parameters_of_each(dist_params), self._split(sample)
        of_choices = self.categorical.log_probability(log_probabilities, chosen.long())
        return of_choices + self.gaussian.log_probability(means, numbers)

    def soft_loss(self, dist_params: Tensor, sample: Tensor, smoothing: float, enough: float) -> Tensor:
        (log_probabilities, means), (chosen, numbers) = self._parameters_of_each(dist_params), self._split(sample)
        of_choices = self.categorical.soft_loss(log_probabilities, chosen.long(), smoothing, enough)
        return of_choices + self.gaussian.soft_loss(means, numbers, smoothing, enough)

    def entropy(self, dist_params: Tensor) -> Tensor:
        log_probabilities, means = self._parameters_of_each(dist_params)
        return self.categorical.entropy(log_probabilities) + self.gaussian.entropy(means)

    def overshoot(self, dist_params: Tensor) -> Tensor:
        return self.gaussian.overshoot(self._split(dist_params)[1])

    def action(self, sample: Tensor) -> Tensor:
        chosen, numbers = self._split(sample)
        return torch.cat([self.categorical.action(chosen.long()).float(), self.gaussian.action(numbers)], 1)

    def _split(self, values: Tensor) -> tuple[Tensor, Tensor]:
        return values[:, : -self.numbers], values[:, -self.numbers :]

    def _parameters_of_each(self, dist_params: Tensor) -> tuple[Tensor, Tensor]:
        log_probabilities, means = self._split(dist_params)
        return log_probabilities.unflatten(1, self.categorical.choices.grid), means


Head = CategoricalHead | GaussianHead | HybridHead


def gaussian_log_density(deviations: Tensor, log_std: Tensor) -> Tensor:
    """At so many standard deviations from the mean, for each element."""
    return -0.5 * deviations.square() - log_std - _LOG_SQRT_2PI


def build_head(actions: Actions, init_log_std: float = 0.0) -> Head:
    if actions.kind == "Hybrid":
        return HybridHead(actions, init_log_std)
    return GaussianHead(actions, init_log_std) if actions.kind == "Box" else CategoricalHead(actions)
