"""A stretch of experience."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rlrun.nets.policy import State, Tensors


@dataclass(frozen=True)
class Segment:
    """Consecutive steps of several envs, on the policy's device. Tensors are [time, env, ...] unless noted."""

    observation: Tensors  # raw, as the policy saw them
    action: Tensor
    reward: Tensor  # raw
    terminated: Tensor  # the episode ended, and nothing follows
    truncated: Tensor  # the episode was cut; never true together with `terminated`
    episode_start: Tensor
    extras: Tensors  # what the policy recorded
    first_state: State  # [env, ...], before the first step
    last_state: State  # [env, ...], after the last
    final_observation: Tensors  # [ending, ...], one for each true entry of `ended`, in row-major order
    last_observation: Tensors  # [env, ...], what the policy will see next

    @property
    def ended(self) -> Tensor:
        return self.terminated | self.truncated

    def next_observation(self) -> Tensors:
        """What each step led to: after an episode's last step, its final observation."""
        following = {}
        for name, observation in self.observation.items():
            following[name] = torch.cat([observation[1:], self.last_observation[name][None]])
            following[name][self.ended] = self.final_observation[name]
        return following


def flatten_time(tensors: Tensors) -> Tensors:
    """[time, env, ...] -> [time * env, ...]"""
    return {name: tensor.flatten(0, 1) for name, tensor in tensors.items()}


def select(tensors: Tensors, index: Tensor) -> Tensors:
    return {name: tensor[index] for name, tensor in tensors.items()}
