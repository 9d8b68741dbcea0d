"""Action distributions, written out because `torch.distributions` costs more than a small network does.

A head turns features into a distribution's `parameters`. A `sample` is what log-probabilities are taken
of, and `action` converts it to the env's units.
"""

import math

import torch
from torch import Tensor, nn

from rlrun.envs.spaces import Actions
from rlrun.nets.encoders import initialised

_FORBIDDEN = -1e9  # a logit; finite, so that entropy and gradients stay finite
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class CategoricalHead(nn.Module):
    """Independent choices: one for Discrete, several for MultiDiscrete and MultiBinary."""

    start: Tensor
    slot: Tensor
    is_padding: Tensor

    def __init__(self, features: int, actions: Actions) -> None:
        super().__init__()
        sizes, self.shape = actions.sizes, actions.shape
        self.grid = len(sizes), max(sizes)
        self.is_ragged = min(sizes) != max(sizes)
        self.logits = initialised(nn.Linear(features, sum(sizes)), gain=0.01)
        # Choices of different sizes are padded to one grid, so that all are computed at once.
        is_padding = torch.arange(max(sizes)) >= torch.tensor(sizes)[:, None]
        self.register_buffer("is_padding", is_padding.flatten(), persistent=False)
        self.register_buffer("slot", (~is_padding).flatten().cumsum(0) - 1, persistent=False)
        self.register_buffer("start", torch.tensor(actions.low, dtype=torch.int64), persistent=False)

    def forward(self, features: Tensor, mask: Tensor | None) -> Tensor:
        """Log-probabilities, [batch, choice, value]."""
        logits = self.logits(features)
        if mask is not None:
            logits = logits.masked_fill(~mask, _FORBIDDEN)
        if self.is_ragged:
            logits = logits.index_select(1, self.slot).masked_fill(self.is_padding, _FORBIDDEN)
        return logits.view(-1, *self.grid).log_softmax(-1)

    def sample(self, parameters: Tensor, explore: bool) -> Tensor:
        if not explore:
            return parameters.argmax(-1)
        # The Gumbel-max trick. The floor keeps a draw of 0 from lifting a forbidden value.
        noise = torch.empty_like(parameters).exponential_().clamp_(min=1e-30)
        return (parameters - noise.log_()).argmax(-1)

    def log_probability(self, parameters: Tensor, sample: Tensor) -> Tensor:
        return parameters.gather(-1, sample.unsqueeze(-1)).sum((1, 2))

    def entropy(self, parameters: Tensor) -> Tensor:
        return -(parameters.exp() * parameters).sum((1, 2))

    def overshoot(self, parameters: Tensor) -> Tensor:
        return parameters.new_zeros(parameters.shape[0])

    def action(self, sample: Tensor) -> Tensor:
        return (sample + self.start).view(-1, *self.shape)


class GaussianHead(nn.Module):
    """A diagonal Gaussian in which -1 and 1 are the bounds. Samples beyond them are clipped for the env."""

    low: Tensor
    high: Tensor
    centre: Tensor
    radius: Tensor

    def __init__(self, features: int, actions: Actions, init_log_std: float) -> None:
        super().__init__()
        self.shape, self.is_integer = actions.shape, not actions.dtype.startswith("float")
        self.mean = initialised(nn.Linear(features, len(actions.low)), gain=0.01)
        self.log_std = nn.Parameter(torch.full((len(actions.low),), init_log_std))
        low, high = torch.tensor(actions.low).float(), torch.tensor(actions.high).float()
        is_bounded = (low < high) & (high - low < 1e9)  # Some envs write "no bound" as the largest float.
        self.register_buffer("low", low, persistent=False)
        self.register_buffer("high", high, persistent=False)
        nearest_to_zero = torch.zeros_like(low).clamp(low, high)
        self.register_buffer("centre", torch.where(is_bounded, (low + high) / 2, nearest_to_zero), persistent=False)
        self.register_buffer("radius", torch.where(is_bounded, (high - low) / 2, 1.0), persistent=False)

    def forward(self, features: Tensor, mask: Tensor | None) -> Tensor:
        """Means, [batch, dimension]."""
        return self.mean(features)

    def sample(self, parameters: Tensor, explore: bool) -> Tensor:
        return parameters + self.log_std.exp() * torch.randn_like(parameters) if explore else parameters

    def log_probability(self, parameters: Tensor, sample: Tensor) -> Tensor:
        deviations = (sample - parameters) * (-self.log_std).exp()
        return (-0.5 * deviations.square() - self.log_std - _LOG_SQRT_2PI).sum(1)

    def entropy(self, parameters: Tensor) -> Tensor:
        return (self.log_std + 0.5 + _LOG_SQRT_2PI).sum().expand(parameters.shape[0])

    def overshoot(self, parameters: Tensor) -> Tensor:
        """The squared distance of the mean beyond the bounds, where all samples act alike and learning stalls."""
        inside = parameters.detach().clamp(
            (self.low - self.centre) / self.radius, (self.high - self.centre) / self.radius
        )
        return (parameters - inside).square().sum(1)

    def action(self, sample: Tensor) -> Tensor:
        action = (self.centre + self.radius * sample).clamp(self.low, self.high)
        return (action.round() if self.is_integer else action).view(-1, *self.shape)


def build_head(features: int, actions: Actions, init_log_std: float = 0.0) -> CategoricalHead | GaussianHead:
    if actions.kind == "Box":
        return GaussianHead(features, actions, init_log_std)
    return CategoricalHead(features, actions)
