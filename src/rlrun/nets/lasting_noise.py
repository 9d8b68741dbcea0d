"""Exploration noise that is held for several steps, so that its effects add up instead of cancelling."""

import torch
from torch import Tensor

from rlrun.nets.policy import State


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
