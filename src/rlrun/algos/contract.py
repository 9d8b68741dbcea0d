"""What the trainer needs of an algorithm."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rlrun.algos.optimizer import Optimizer
from rlrun.config.schema import AdamSettings, AlgoSettings, Settings
from rlrun.config.secrets import reveal
from rlrun.envs.goals import GoalRules
from rlrun.envs.spaces import Spaces
from rlrun.experience.dataset import Dataset
from rlrun.experience.segment import Segment
from rlrun.nets.policy import CPU, Policy, Tensors
from rlrun.system.compiling import Compilable
from rlrun.system.imports import import_target

Pictures = dict[str, NDArray[np.uint8]]  # [height, width, RGB], by name
MakeOptimizer = Callable[[Iterable[nn.Parameter], AdamSettings], Optimizer]
Function = TypeVar("Function", bound=Callable[..., Any])

FORMER_NAMES = {"feed": "buffer"}  # of attributes, as older checkpoints have them


@dataclass(frozen=True)
class Context:
    """What an algorithm is told about its run: the spaces, the number of envs, and how to make an optimiser."""

    spaces: Spaces
    num_envs: int  # the columns of a segment: in a game, one for each agent of each env
    frame_stack: int = 1  # above 1, each part's first axis holds that many consecutive frames
    make_optimizer: MakeOptimizer = Optimizer
    goal_rules: GoalRules | None = None  # with algo.hindsight
    data: Dataset | None = None  # with data=
    device: torch.device = CPU

    def compiled_step(self, function: Function) -> Function:
        """For a whole gradient step, `optimizer.step` included. Where the run compiles, it becomes one call."""
        return cast(Function, Compilable(function))


class Algorithm(Protocol):
    """Two members are optional. `rows` is a replay buffer's `Ring`, which is restored before `load_state_dict`.

    `pictures()` gives `Pictures` to be saved with each evaluation.
    """

    Settings: ClassVar[type[AlgoSettings]]
    # Static, so that evaluation and export build the policy alone.
    make_policy: ClassVar[Callable[[Any, Spaces], Policy]]

    def __init__(self, settings: Any, policy: Any, context: Context) -> None: ...

    def update(self, segment: Segment, progress: float) -> Mapping[str, Tensor | float]:
        """Learn from a segment and return metrics. `progress` runs from 0 to 1 over `schedule_steps`."""

    def state_dict(self) -> dict[str, Any]:
        """All that changes besides the policy, as tensors, arrays and plain data."""

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


def algorithm_class(settings: AlgoSettings) -> type[Algorithm]:
    return import_target(settings.target, "algo._target_")


def make_policy(settings: AlgoSettings, spaces: Spaces) -> Policy:
    return algorithm_class(settings).make_policy(reveal(settings), spaces)


def make_algorithm(
    settings: Settings,
    spaces: Spaces,
    policy: Policy,
    num_envs: int,
    make_optimizer: MakeOptimizer = Optimizer,
    data: Dataset | None = None,
) -> Algorithm:
    rules = GoalRules(settings.env) if settings.algo.relabels_goals else None
    context = Context(
        spaces, num_envs * spaces.agents, settings.env.frame_stack, make_optimizer, rules, data, policy.device
    )
    return algorithm_class(settings.algo)(reveal(settings.algo), policy, context)


def states(owner: object, *parts: str) -> dict[str, Any]:
    return {part: getattr(owner, part).state_dict() for part in parts}


def load_states(owner: object, state: dict[str, Any]) -> None:
    for part, saved in state.items():
        getattr(owner, part if hasattr(owner, part) else FORMER_NAMES[part]).load_state_dict(saved)


def means(history: list[Tensors]) -> Tensors:
    """Each metric's mean over the gradient steps that have it."""
    if len(history) == 1:
        return history[0]
    names = dict.fromkeys(name for metrics in history for name in metrics)
    return {name: torch.stack([metrics[name] for metrics in history if name in metrics]).mean() for name in names}
