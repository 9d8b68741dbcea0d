"""Exploration noise: stochastic activations, noisy weights, and draws that are held for several steps."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from rlrun.nets.encoders import initialised
from rlrun.nets.policy import State

FIRST_SIGMA = 0.017


class Branches(nn.Module):
    """Two linear branches x and z, read as act([x, z]) (Shang et al. 2019).

    `noise` is none, fixed (on z), full (on both) or hierarchical (on z, of a learned size, with a learned prior).
    """

    def __init__(self, inputs: int, units: int, noise: str, log_precision: float, crelu: bool) -> None:
        super().__init__()
        self.units, self.noise, self.log_precision, self.crelu = units, noise, log_precision, crelu
        self.features = (4 if crelu else 2) * units
        self.noise_width = {"fixed": units, "hierarchical": units, "full": 2 * units}.get(noise, 0)
        self.means = initialised(nn.Linear(inputs, 2 * units))
        if noise == "hierarchical":
            self.log_variance = initialised(nn.Linear(inputs, units), gain=0.01)
            nn.init.constant_(self.log_variance.bias, -log_precision)  # It starts as wide as the prior.
            self.prior_mean = initialised(nn.Linear(self.features // 2, units), gain=1.0)

    def forward(
        self, hidden: Tensor, draw: Tensor | None, last_z: Tensor | None, episode_start: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """The features, z, and the KL of each sample if there is a prior.

        `hidden` and the standard normal `draw` are [time * batch, ...], `last_z` is [batch, units] from before
        the first step, and `episode_start` is [time, batch]. Without a draw, the means pass.
        """
        x, mean = self.means(hidden).split(self.units, 1)
        z, kl = mean, None
        if draw is not None and last_z is not None:
            log_variance = self.log_variance(hidden)
            z = mean + (log_variance / 2).exp() * draw
            earlier_z = torch.cat([last_z, z[: -len(last_z)]]).masked_fill(episode_start.reshape(-1, 1), 0)
            kl = gaussian_kl(mean, log_variance, self.prior_mean(self._act(earlier_z)), -self.log_precision).sum(1)
        elif draw is not None:
            noise = math.exp(-self.log_precision / 2) * draw
            z = mean + noise[:, : self.units]
            x = x + noise[:, self.units :] if self.noise == "full" else x
        return self._act(torch.cat([x, z], 1)), z, kl

    def _act(self, values: Tensor) -> Tensor:
        return torch.cat([values, -values], 1).relu() if self.crelu else functional.leaky_relu(values)


def gaussian_kl(mean: Tensor, log_variance: Tensor, prior_mean: Tensor, prior_log_variance: float) -> Tensor:
    """KL(N(mean, variance), N(prior mean, prior variance)) for each element."""
    spread = log_variance.exp() + (mean - prior_mean).square()
    return (prior_log_variance - log_variance + spread * math.exp(-prior_log_variance) - 1) / 2


class OutputLayer(nn.Module):
    """A linear layer. If noisy, its weights are w + sigma * draw with a learned sigma (Fortunato et al. 2018)."""

    draw: Tensor

    def __init__(self, inputs: int, outputs: int, gain: float, noisy: bool = False) -> None:
        super().__init__()
        self.linear, self.noisy = initialised(nn.Linear(inputs, outputs), gain), noisy
        if noisy:  # The last column is the bias's.
            self.sigma = nn.Parameter(torch.full((outputs, inputs + 1), FIRST_SIGMA))
            self.register_buffer("draw", torch.randn(outputs, inputs + 1))

    def forward(self, inputs: Tensor, explore: bool) -> Tensor:
        weight, bias = self.linear.weight, self.linear.bias
        if self.noisy and explore:
            noise = self.sigma * self.draw
            return functional.linear(inputs, weight + noise[:, :-1], bias + noise[:, -1])
        return functional.linear(inputs, weight, bias)

    def redraw(self) -> None:
        if self.noisy:
            self.draw.normal_()


def initial_noise(batch: int, width: int, longest_repeat: int, device: torch.device) -> State:
    """The last draw, and the number of steps for which it has been used. Nothing, if every step draws anew."""
    if longest_repeat == 1:
        return ()
    return torch.zeros(batch, width, device=device), torch.zeros(batch, 1, device=device)


def repeated(fresh: Tensor, noise: State, longest_repeat: Tensor | int, renews: Tensor) -> tuple[Tensor, State]:
    """For each env, the `fresh` draw [batch, width] or its last one again, and the next state of the noise.

    A draw lasts k steps or more with probability 1 / k, as in ez-greedy (Dabney et al. 2021). So most are brief, and a
    few are long enough to cross a valley. The distribution at any single step is that of `fresh`.
    Where `renews` [batch] is true, the draw is fresh.
    """
    if not noise:
        return fresh, ()
    last, age = noise
    is_held = (torch.rand_like(age) * (age + 1) < age) & (age < longest_repeat) & ~renews[:, None]
    draw = torch.where(is_held, last, fresh)
    return draw, (draw, age * is_held + 1)
