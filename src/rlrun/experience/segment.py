"""A stretch of experience."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from rlrun.nets.policy import CPU, State, Tensors, to_device


@dataclass(frozen=True)
class Segment:
    """Consecutive steps of several envs, on the policy's device. Tensors are [time, env, ...] unless noted."""

    observation: Tensors  # raw, as the policy saw them
    action: Tensor
    reward: Tensor  # raw
    terminated: Tensor  # the episode ended, and nothing follows
    truncated: Tensor  # a time limit ended the episode; never true together with `terminated`
    episode_start: Tensor
    extras: Tensors  # what the policy recorded
    first_state: State  # [env, ...], before the first step
    last_state: State  # [env, ...], after the last
    final_observation: Tensors  # [ending, ...], one for each true entry of `ended`, in row-major order
    last_observation: Tensors  # [env, ...], what the policy will see next
    original: "Segment | None" = None  # on the CPU, if this one is not

    @staticmethod
    def empty() -> "Segment":
        none = torch.zeros(0, 0)
        return Segment({}, none, none, none.bool(), none.bool(), none.bool(), {}, (), (), {}, {})

    def to(self, device: torch.device) -> "Segment":
        return self if device == CPU else replace(Segment(**to_device(vars(self), device)), original=self)

    @property
    def on_host(self) -> "Segment":
        """For reading values without waiting for a GPU."""
        return self.original or self

    @property
    def ended(self) -> Tensor:
        return self.terminated | self.truncated

    def sequences(self, length: int) -> Tensor:
        """Indices of the flattened steps, [time, sequence]. Without memory, each step is a sequence."""
        (steps, envs), length = self.reward.shape, length if self.first_state else 1
        index = torch.arange(steps * envs, device=self.reward.device)
        return index.view(-1, length, envs).transpose(0, 1).reshape(length, -1)

    def next_observation(self) -> Tensors:
        """What each step led to: after an episode's last step, its final observation."""
        following, (ended, _) = {}, self.endings("ended")
        for name, observation in self.observation.items():
            following[name] = torch.cat([observation[1:], self.last_observation[name][None]])
            following[name].flatten(0, 1)[ended] = self.final_observation[name]
        return following

    def endings(self, kind: Literal["ended", "terminated", "truncated"]) -> tuple[Tensor, Tensor]:
        """The indices of those steps among the flattened ones, and of their rows in `final_observation`."""
        is_chosen = getattr(self.on_host, kind)
        indices = is_chosen.flatten().nonzero()[:, 0], is_chosen[self.on_host.ended].nonzero()[:, 0]
        return to_device(indices, self.reward.device)


def side_by_side(segments: Sequence[Segment]) -> Segment:
    """One segment with the envs of all, in order."""

    def joined(name: str, axis: int) -> Any:
        parts = [getattr(segment, name) for segment in segments]
        if isinstance(parts[0], dict):
            return {key: _concatenate([part[key] for part in parts], axis) for key in parts[0]}
        if isinstance(parts[0], tuple):
            return tuple(map(torch.cat, zip(*parts, strict=True)))
        return torch.cat(parts, axis)

    over_time = ("observation", "action", "reward", "terminated", "truncated", "episode_start", "extras")
    by_time = torch.cat([segment.ended.nonzero()[:, 0] for segment in segments]).argsort(stable=True)
    return Segment(
        **{name: joined(name, 1) for name in over_time},
        **{name: joined(name, 0) for name in ("first_state", "last_state", "last_observation")},
        final_observation=select(joined("final_observation", 0), by_time),
    )


def _concatenate(parts: list[Tensor], axis: int) -> Tensor:
    """Graphs of different sizes are padded with zeros."""
    if len({part.shape[axis + 1 :] for part in parts}) > 1:
        largest = max(part.shape[axis + 1] for part in parts)
        padding = (0, 0) * (parts[0].ndim - axis - 2)
        parts = [functional.pad(part, (*padding, 0, largest - part.shape[axis + 1])) for part in parts]
    return torch.cat(parts, axis)


def flatten_time(tensors: Tensors) -> Tensors:
    """[time, env, ...] -> [time * env, ...]"""
    return {name: tensor.flatten(0, 1) for name, tensor in tensors.items()}


def shuffled_minibatches(sequences: Tensor, minibatches: int) -> tuple[Tensor, ...]:
    """Split the columns of [time, sequence] at random."""
    order = torch.randperm(sequences.shape[1], device=sequences.device)
    return sequences.index_select(1, order).tensor_split(minibatches, 1)


def select(tensors: Tensors, index: Tensor) -> Tensors:
    return {name: tensor.index_select(0, index) for name, tensor in tensors.items()}
