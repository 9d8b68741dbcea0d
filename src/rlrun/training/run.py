"""What a callback sees of its run. Every public name here is a promise to users."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsFloat

from rlrun.algos.learner import Learner
from rlrun.envs.steering import Command
from rlrun.errors import RunError
from rlrun.nets.policy import Policy
from rlrun.runs.archives import is_storable
from rlrun.runs.scores import episode_means

if TYPE_CHECKING:
    from rlrun.training.trainer import Trainer

log = logging.getLogger(__name__)


class TrainingEnvs:
    """The methods of Gymnasium's vector envs, for all of a run's training envs, wherever they are."""

    def __init__(self, learner: Learner, count: int) -> None:
        self._learner, self._count = learner, count

    def call(self, name: str, *arguments: Any, **keywords: Any) -> tuple[Any, ...]:
        """Call a method of each env. An attribute that is no method gives its value."""
        if name in ("reset", "step", "close"):
            raise RunError(f"run.envs.call('{name}') would break the episodes that are being collected")
        command = Command(name, arguments, keywords, is_storable=is_storable((arguments, keywords)))
        return tuple(self._learner.command([command] * self._count))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """A list or a tuple has a value for each env. Anything else is the value for all."""
        values = values if isinstance(values, list | tuple) else [values] * self._count
        if len(values) != self._count:
            raise ValueError(f"run.envs.set_attr('{name}') got {len(values)} values for {self._count} envs.")
        existed = self._learner.command([Command(name, (each,), {}, True, is_storable(each)) for each in values])
        if not all(existed):
            log.warning("run.envs.set_attr: the env had no attribute '%s'. Is that the name that it reads?", name)


class Run:
    """The argument of a callback's methods."""

    def __init__(self, trainer: "Trainer") -> None:
        self._trainer = trainer
        self.folder: Path = trainer.recorder.folder.path
        self.policy: Policy = trainer.policy
        self.envs = TrainingEnvs(trainer.learner, trainer.settings.env.num_envs)

    @property
    def step(self) -> int:
        return self._trainer.step

    @property
    def progress(self) -> float:
        """From 0 to 1 over `schedule_steps`."""
        return min(1.0, self.step / self._trainer.settings.schedule_steps)

    @property
    def metrics(self) -> dict[str, float]:
        """Those of the last update, and the means of the latest training episodes."""
        recorder = self._trainer.recorder
        episodes = episode_means(recorder.recent, "train/") | {"train/episodes": recorder.episodes}
        return episodes | self._trainer.last_metrics

    def log(self, values: Mapping[str, SupportsFloat]) -> None:
        """Put numbers in the next row of metrics. A name's latest value counts."""
        for name, value in values.items():
            if not isinstance(name, str) or name in ("step", "seconds"):
                raise RunError(f"run.log: {name!r} can't be the name of a metric")
            if not (isinstance(value, SupportsFloat) and math.isfinite(value)):
                raise RunError(f"run.log: {name} is {value!r}, and not a finite number")
            self._trainer.recorder.totals[name] = float(value), 1

    def stop(self) -> None:
        """End training here. The run is then evaluated, and counts as finished."""
        self._trainer.is_stopped = True
