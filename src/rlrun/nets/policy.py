"""What the trainer, the evaluator and the exporter need of a policy."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from rlrun.envs.spaces import Arrays
from rlrun.errors import UsageError

Tensors = dict[str, Tensor]
State = tuple[Tensor, ...]  # recurrent state, each [batch, ...]; empty without memory


class Decision(NamedTuple):
    action: Tensor  # [batch, *action shape], in the env's own units
    extras: Tensors  # whatever the algorithm wants recorded, each [batch, ...]
    state: State


class Policy(nn.Module):
    """Raw observations in, env-ready actions out.

    All that acting depends on, such as normalisers and action bounds, is a parameter or a buffer, and
    changes only in an update.
    """

    portable: tuple[str, ...] = ()  # prefixes of the weights that suit other spaces too

    def initial_state(self, batch: int) -> State:
        return ()

    def forward(self, observation: Tensors, state: State, episode_start: Tensor, explore: bool) -> Decision:
        """Where `episode_start` [batch] is true, `state` must be ignored. Without `explore`, no noise."""
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


def to_tensors(arrays: Arrays, device: torch.device) -> Tensors:
    return {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}


def load_weights(policy: Policy, weights: Tensors, source: str) -> None:
    try:
        policy.load_state_dict(weights)
    except RuntimeError as error:
        detail = str(error).splitlines()[1].strip()
        raise UsageError(f"{source}: its weights are for another network than algo.* describes.\n{detail}") from error
