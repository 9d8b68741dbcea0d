"""Action distributions whose draws a gradient can pass through.

A head turns `width` outputs into a distribution's `dist_params`. A `code` is an action as a world model reads it, and
a `sample` is one as a replay buffer stores it.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from rlrun.envs.spaces import Actions
from rlrun.nets.actions import Bounds, Choices, draw
from rlrun.nets.heads import gaussian_log_density

LARGEST_MEAN = 5.0
LEAST_STD = 1e-4
STD_RANGE = (0.1, 1.0)
TINY = 1e-6  # under a logarithm


class SquashedHead(nn.Module):
    """tanh(N(mean, std)), in units in which the bounds are -1 and 1. The parameters are mean and std, side by side."""

    std_shift: Tensor

    def __init__(self, actions: Actions, init_std: float) -> None:
        super().__init__()
        self.bounds = Bounds(actions)
        self.code_width = self.bounds.width
        self.width = self.parameter_width = 2 * self.code_width
        inverse_softplus = init_std + math.log(-math.expm1(-init_std))
        self.register_buffer("std_shift", torch.tensor(inverse_softplus))  # The weights are learned for this one.

    def forward(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        mean, spread = outputs.chunk(2, -1)
        std = functional.softplus(spread + self.std_shift) + LEAST_STD
        return torch.cat([LARGEST_MEAN * (mean / LARGEST_MEAN).tanh(), std], -1)

    def draw_code(self, dist_params: Tensor) -> Tensor:
        mean, std = dist_params.chunk(2, -1)
        return torch.addcmul(mean, std, torch.randn_like(mean)).tanh()

    def entropy(self, dist_params: Tensor, code: Tensor) -> Tensor:
        """Estimated from the one draw, as tanh leaves no closed form."""
        std = dist_params[..., self.code_width :]
        return (std * (1 + TINY - code.square()) * math.sqrt(2 * math.pi * math.e)).log().sum(-1)

    def mode(self, dist_params: Tensor) -> Tensor:
        return dist_params[:, : self.code_width].tanh()

    def explore(self, dist_params: Tensor, mask: Tensor | None, noise: float, uniformly: Tensor) -> Tensor:
        code = self.draw_code(dist_params)
        noisy = code.add_(torch.randn_like(code), alpha=noise).clamp_(-1, 1)
        return torch.where(uniformly, torch.empty_like(code).uniform_(-1, 1), noisy)

    def code(self, sample: Tensor) -> Tensor:
        return sample

    def action(self, sample: Tensor) -> Tensor:
        return self.bounds.action(sample)


class ClippedHead(SquashedHead):
    """N(tanh(mean), std) with the std in a fixed range, clipped to the bounds. Unlike tanh, that keeps a density."""

    def forward(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        (mean, spread), (least, most) = outputs.chunk(2, -1), STD_RANGE
        return torch.cat([mean.tanh(), least + (most - least) * (spread + 2).sigmoid()], -1)

    def draw_code(self, dist_params: Tensor) -> Tensor:
        """Not yet clipped."""
        mean, std = dist_params.chunk(2, -1)
        return torch.addcmul(mean, std, torch.randn_like(mean))

    def log_probability(self, dist_params: Tensor, code: Tensor) -> Tensor:
        mean, std = dist_params.chunk(2, -1)
        return gaussian_log_density((code - mean) / std, std.log()).sum(-1)

    def entropy(self, dist_params: Tensor, code: Tensor) -> Tensor:
        return (dist_params[..., self.code_width :] * math.sqrt(2 * math.pi * math.e)).log().sum(-1)

    def mode(self, dist_params: Tensor) -> Tensor:
        return dist_params[:, : self.code_width]


class OneHotHead(nn.Module):
    """Independent choices, coded one-hot. The parameters are their probabilities, side by side."""

    def __init__(self, actions: Actions) -> None:
        super().__init__()
        self.choices = Choices(actions)
        self.width = self.choices.width
        self.code_width = self.parameter_width = math.prod(self.choices.grid)

    def forward(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        mask = None if mask is None else mask.expand_as(outputs).flatten(0, -2)
        logits = self.choices.arrange(outputs.flatten(0, -2), mask)
        # A predicted mask may forbid every value of a choice. Padding must stay out even then.
        logits = logits.masked_fill(self.choices.is_padding.view(self.choices.grid), -math.inf)
        return logits.softmax(-1).view(*outputs.shape[:-1], self.code_width)

    def draw_code(self, dist_params: Tensor) -> Tensor:
        """Straight-through: the value of a draw, with the gradient of its probabilities."""
        return self.code(self._draw(dist_params.detach())) + (dist_params - dist_params.detach())

    def log_probability(self, dist_params: Tensor, code: Tensor) -> Tensor:
        return (code * (dist_params + TINY).log()).sum(-1)

    def entropy(self, dist_params: Tensor, code: Tensor) -> Tensor:
        return -(dist_params * (dist_params + TINY).log()).sum(-1)

    def mode(self, dist_params: Tensor) -> Tensor:
        return dist_params.view(-1, *self.choices.grid).argmax(-1)

    def explore(self, dist_params: Tensor, mask: Tensor | None, noise: float, uniformly: Tensor) -> Tensor:
        uniform = self(dist_params.new_zeros(len(dist_params), self.width), mask)
        return self._draw(dist_params.lerp(uniform, torch.where(uniformly, 1.0, min(noise, 1.0))))

    def code(self, sample: Tensor) -> Tensor:
        return (sample.unsqueeze(-1) == torch.arange(self.choices.grid[1], device=sample.device)).flatten(-2).float()

    def action(self, sample: Tensor) -> Tensor:
        return self.choices.action(sample)

    def _draw(self, probabilities: Tensor) -> Tensor:
        return draw(probabilities.unflatten(-1, self.choices.grid).log())


CodeHead = SquashedHead | OneHotHead
