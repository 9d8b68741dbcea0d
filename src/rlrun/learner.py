"""One turn of learning: collect a segment, and update on it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from rlrun.algos.contract import Algorithm, Pictures
from rlrun.envs.batch import Episode
from rlrun.envs.spaces import Spaces
from rlrun.errors import RunError
from rlrun.experience.collector import Collector
from rlrun.experience.ring import Ring
from rlrun.nets.policy import Policy


class Report(NamedTuple):
    steps: int
    episodes: list[Episode]
    metrics: dict[str, float]


class Learner(Protocol):
    policy: Policy
    spaces: Spaces
    rows: Ring | None  # experience that checkpoints store piece by piece

    @property
    def unreported_steps(self) -> int: ...

    def start(self) -> None:
        """Begin a new run."""

    def advance(self, step: int) -> list[Report]:
        """Go on from the run's `step`. Gives no report if a stop was requested first."""

    def settle(self) -> list[Report]:
        """Wait for turns that are under way. Nothing changes after that until the next `advance`."""

    def pictures(self) -> Pictures: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> str | None:
        """Says why the envs had to start fresh episodes, if they had to."""


class LocalLearner:
    def __init__(
        self,
        algorithm: Algorithm,
        collector: Collector,
        rollout_steps: int,
        schedule_steps: int,
        should_pause: Callable[[], bool],
    ) -> None:
        self.algorithm, self.collector, self.should_pause = algorithm, collector, should_pause
        self.rollout_steps, self.schedule_steps = rollout_steps, schedule_steps
        self.policy, self.spaces = collector.policy, collector.spaces
        self.rows: Ring | None = getattr(algorithm, "rows", None)
        self.steps_in_update = 0

    @property
    def unreported_steps(self) -> int:
        return self.steps_in_update + len(self.collector.unfinished) * self.collector.envs.num_envs

    def start(self) -> None:
        self.collector.start()

    def advance(self, step: int) -> list[Report]:
        collected = self.collector.collect(self.rollout_steps, self.should_pause)
        if collected is None:
            return []
        segment, episodes = collected
        self.steps_in_update = segment.reward.numel()
        progress = min(1.0, step / self.schedule_steps)
        metrics = {name: float(value) for name, value in self.algorithm.update(segment, progress).items()}
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise RunError(f"{name} is {'NaN' if math.isnan(value) else 'infinite'}")
        self.steps_in_update = 0
        return [Report(segment.reward.numel(), episodes, metrics)]

    def settle(self) -> list[Report]:
        return []

    def pictures(self) -> Pictures:
        return getattr(self.algorithm, "pictures", dict)()

    def state_dict(self) -> dict[str, Any]:
        return {"algorithm": self.algorithm.state_dict(), "collector": self.collector.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> str | None:
        self.algorithm.load_state_dict(state["algorithm"])
        return self.collector.load_state_dict(state["collector"])
