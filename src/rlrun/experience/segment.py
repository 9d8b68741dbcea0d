"""A stretch of experience."""

from dataclasses import dataclass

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
    final_observation: Tensors  # [ending, ...], one for each true entry of `ended`, in row-major order
    last_observation: Tensors  # [env, ...], what the policy will see next

    @property
    def ended(self) -> Tensor:
        return self.terminated | self.truncated


def flatten_time(tensors: Tensors) -> Tensors:
    """[time, env, ...] -> [time * env, ...]"""
    return {name: tensor.flatten(0, 1) for name, tensor in tensors.items()}


def select(tensors: Tensors, index: Tensor) -> Tensors:
    return {name: tensor[index] for name, tensor in tensors.items()}
