"""What the trainer, the evaluator and the exporter need of a policy."""

from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from rlrun.envs.spaces import Arrays
from rlrun.errors import UsageError
from rlrun.system.compiling import is_capturing

CPU = torch.device("cpu")

Tensors = dict[str, Tensor]
Movable = TypeVar("Movable")
State = tuple[Tensor, ...]  # recurrent state, each [batch, ...]; empty without memory


class Decision(NamedTuple):
    """What a policy returns for a batch of observations."""

    action: Tensor  # [batch, *action shape], in the env's own units
    extras: Tensors  # whatever the algorithm wants recorded, each [batch, ...]
    state: State


class Policy(nn.Module):
    """Raw observations in, env-ready actions out.

    All that acting depends on, such as normalisers and action bounds, is a parameter or a buffer, and
    changes only in an update.
    """

    portable: tuple[str, ...] = ()  # prefixes of the weights that suit other spaces too
    feature_width: int | None = None  # of the hidden layer that an auxiliary loss reads

    def initial_state(self, batch: int) -> State:
        return ()

    def initial_noise(self, batch: int) -> State:
        """Exploration noise that outlasts a step. In training, and only there, it follows the memory in `state`."""
        return ()

    def forward(self, observation: Tensors, state: State, episode_start: Tensor, explore: bool) -> Decision:
        """Where `episode_start` [batch] is true, `state` must be ignored. Without `explore`, no noise."""
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


def to_tensors(arrays: Arrays, device: torch.device) -> Tensors:
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return tensors if device == CPU else to_device(tensors, device)


def to_device(value: Movable, device: torch.device) -> Movable:
    """Move a tensor, or those within dicts, lists and tuples. A copy to a CUDA GPU doesn't wait for its other work."""
    moved: Any = value
    if isinstance(value, Tensor) and not (device.type == "mps" and value.dtype == torch.float64):  # MPS has none.
        source = value.pin_memory() if device.type == "cuda" and value.is_cpu else value
        moved = source.to(device, non_blocking=device.type not in ("cpu", "mps"))
    elif isinstance(value, dict):
        moved = {key: to_device(each, device) for key, each in value.items()}
    elif isinstance(value, list | tuple):
        moved = type(value)(to_device(each, device) for each in value)
    return moved


def shapes_may_vary(like: Tensor) -> bool:
    """Whether a shape that depends on values comes free. On a GPU it means waiting, and it splits a compiled graph."""
    return like.is_cpu and not (torch.compiler.is_compiling() or is_capturing())


def load_weights(policy: Policy, weights: Tensors, source: str) -> None:
    try:
        policy.load_state_dict(weights)
    except RuntimeError as error:
        detail = str(error).splitlines()[1].strip()
        raise UsageError(f"{source}: its weights are for another network than algo.* describes.\n{detail}") from error
