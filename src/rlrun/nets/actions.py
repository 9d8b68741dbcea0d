"""From the numbers that a network gives to actions in the env's own units."""

from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rlrun.envs.actions import LARGEST_RANGE, Actions
from rlrun.errors import UsageError

FORBIDDEN = -1e9  # a score; finite, so that entropy and gradients stay finite


class Choices(nn.Module):
    """Independent choices: one for Discrete, several for MultiDiscrete and MultiBinary."""

    start: Tensor
    slot: Tensor
    is_padding: Tensor

    def __init__(self, actions: Actions) -> None:
        super().__init__()
        _refuse_hybrid(actions)
        sizes, self.shape = actions.sizes, actions.shape
        self.width, self.grid = sum(sizes), (len(sizes), max(sizes))
        self.is_ragged = min(sizes) != max(sizes)
        # Choices of different sizes are padded to one grid, so that all are computed at once.
        is_padding = torch.arange(max(sizes)) >= torch.tensor(sizes)[:, None]
        self.register_buffer("is_padding", is_padding.flatten(), persistent=False)
        self.register_buffer("slot", (~is_padding).flatten().cumsum(0) - 1, persistent=False)
        self.register_buffer("start", torch.tensor(actions.low, dtype=torch.int64), persistent=False)

    def arrange(self, scores: Tensor, mask: Tensor | None) -> Tensor:
        """[batch, width] -> [batch, choice, value], with FORBIDDEN for what can't be chosen."""
        if mask is not None:
            scores = scores.masked_fill(~mask, FORBIDDEN)
        if self.is_ragged:
            scores = scores.index_select(1, self.slot).masked_fill(self.is_padding, FORBIDDEN)
        return scores.view(-1, *self.grid)

    def action(self, chosen: Tensor) -> Tensor:
        return (chosen + self.start).view(-1, *self.shape)


class Bounds(nn.Module):
    """A Box, seen in units in which -1 and 1 are its bounds. Where it lacks one, the unit is the env's."""

    low: Tensor
    high: Tensor
    centre: Tensor
    radius: Tensor
    is_integer: Tensor

    def __init__(self, actions: Actions) -> None:
        super().__init__()
        self.width, self.shape = len(actions.low), actions.shape
        _refuse_hybrid(actions)
        self.has_integers = any(actions.is_integer)
        self.register_buffer("is_integer", torch.tensor(actions.is_integer), persistent=False)
        low, high = torch.tensor(actions.low).float(), torch.tensor(actions.high).float()
        is_bounded = (low < high) & (high - low < LARGEST_RANGE)
        self.register_buffer("low", low, persistent=False)
        self.register_buffer("high", high, persistent=False)
        nearest_to_zero = torch.zeros_like(low).clamp(low, high)
        self.register_buffer("centre", torch.where(is_bounded, (low + high) / 2, nearest_to_zero), persistent=False)
        self.register_buffer("radius", torch.where(is_bounded, (high - low) / 2, 1.0), persistent=False)

    def clip(self, scaled: Tensor) -> Tensor:
        return scaled.clamp((self.low - self.centre) / self.radius, (self.high - self.centre) / self.radius)

    def action(self, scaled: Tensor) -> Tensor:
        action = (self.centre + self.radius * scaled).clamp(self.low, self.high)
        if self.has_integers:
            action = torch.where(self.is_integer, action.round(), action)
        return action.view(-1, *self.shape)


def samples_of(actions: Actions, rows: NDArray[Any]) -> NDArray[Any]:
    """Actions [batch, width] as a policy records them: choices counted from 0, and numbers scaled by their bounds."""
    origin, unit = _origin_and_unit(actions)
    if actions.kind not in ("Box", "Hybrid"):
        return rows.astype(np.int64, copy=False) - origin.astype(np.int64)
    samples = rows.astype(np.float32, copy=False) - origin.astype(np.float32)
    return np.divide(samples, unit.astype(np.float32), out=samples)


def action_rows(actions: Actions, samples: NDArray[Any]) -> NDArray[Any]:
    """The inverse of `samples_of`."""
    origin, unit = _origin_and_unit(actions)
    rows = origin + unit * samples
    return np.where(actions.is_integer, rows.round(), rows)


@cache
def _origin_and_unit(actions: Actions) -> tuple[NDArray[Any], NDArray[Any]]:
    origin, unit = np.array(actions.low, float), np.ones(len(actions.low))
    if actions.kind in ("Box", "Hybrid"):
        bounds = Bounds(actions.numbers)
        origin[-bounds.width :], unit[-bounds.width :] = bounds.centre.numpy(), bounds.radius.numpy()
    return origin, unit


def _refuse_hybrid(actions: Actions) -> None:
    if actions.kind == "Hybrid":
        raise UsageError("this algorithm's policy can't mix choices with numbers in one action. Use ppo or a2c.")


def total_of(arranged: Tensor, chosen: Tensor) -> Tensor:
    """The sum of the scores [batch, choice, value] that `chosen` [batch, choice] picks."""
    picked = arranged.gather(2, chosen.unsqueeze(2))
    return picked.view(-1) if chosen.shape[1] == 1 else picked.sum((1, 2))


def draw(logits: Tensor) -> Tensor:
    """A sample of the softmax over the last axis, by the Gumbel-max trick."""
    noise = torch.empty_like(logits).exponential_().clamp_(min=1e-30)  # A 0 would lift a forbidden value.
    return (logits - noise.log_()).argmax(-1)
