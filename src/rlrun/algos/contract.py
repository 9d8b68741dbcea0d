"""What the trainer needs of an algorithm."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from torch import Tensor, nn

from rlrun.algos.optimizer import Optimizer
from rlrun.config.schema import AlgoSettings
from rlrun.envs.spaces import Spaces
from rlrun.experience.segment import Segment
from rlrun.imports import import_target
from rlrun.nets.policy import Policy


class OptimizerFactory(Protocol):
    def __call__(
        self, parameters: Iterable[nn.Parameter], max_grad_norm: float | None = None, amsgrad: bool = False
    ) -> Optimizer: ...


@dataclass(frozen=True)
class Context:
    spaces: Spaces
    num_envs: int
    make_optimizer: OptimizerFactory


class Algorithm(Protocol):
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
