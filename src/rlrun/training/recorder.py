"""Turning episodes and updates into rows of metrics."""

import logging
import time
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlrun.config.schema import FEW_ENVS
from rlrun.envs.batch import DROPPED, Episode
from rlrun.evaluation.scores import episode_means
from rlrun.runs.folder import Row, RunFolder
from rlrun.runs.loggers import Logger
from rlrun.system.timing import Seconds, Stopwatch
from rlrun.training.progress import Display

log = logging.getLogger(__name__)

RECENT_EPISODES = 20  # With many envs, all those of the last rollout count, if they are more.


class Recorder:
    """Averages metrics between rows, and gives each row to the logger."""

    def __init__(self, folder: RunFolder, logger: Logger, display: Display) -> None:
        self.folder, self.logger, self.display = folder, logger, display
        self.recent: list[Episode] = []
        self.episodes, self.dropped, self.longest_episode = 0, 0, 0
        self.env_names: set[str] = set()  # of the numbers that the env reports
        self.totals: dict[str, tuple[float, int]] = {}  # the sum and count of each metric since the last row
        self.logged_step, self.logged_seconds = 0, 0.0
        self.evaluation: Row = {}  # the latest
        self.started, self.stopwatch = time.monotonic(), Stopwatch()

    @property
    def seconds(self) -> float:
        """Time spent on this run, over all its resumes."""
        return time.monotonic() - self.started

    def recent_mean(self, name: str) -> float | None:
        return fmean(episode[name] for episode in self.recent) if self.recent else None

    def has_reached(self, target: float | None) -> bool:
        is_full = len(self.recent) >= RECENT_EPISODES
        return target is not None and is_full and fmean(each["return"] for each in self.recent) >= target

    def add(self, step: int, episodes: list[Episode], metrics: Row, seconds: Seconds, num_envs: int) -> None:
        self.stopwatch.add(seconds)
        if dropped := episodes.count(DROPPED):
            if not self.dropped:
                log.warning("An env gave NaN or infinity. train/dropped_episodes counts such episodes (env.drop_nan).")
            self.dropped, episodes = self.dropped + dropped, list(filter(None, episodes))
        if episodes:
            count = max(RECENT_EPISODES, len(episodes) if num_envs > FEW_ENVS else 0)
            self.recent = [*self.recent, *episodes][-count:]
        self.episodes += len(episodes)
        self.env_names.update(*episodes)
        self.longest_episode = max([self.longest_episode, *(int(each["length"]) for each in episodes)])
        for name, value in metrics.items():
            total, count = self.totals.get(name, (0.0, 0))
            self.totals[name] = total + value, count + 1
        self.display.show(step, self.seconds, self.recent, self.evaluation)

    def with_episodes(self, metrics: Row) -> Row:
        """`train/NAME` is the env's if it reports that number, and the algorithm's is then `algo/NAME`."""
        moved = {f"train/{name}": f"algo/{name}" for name in self.env_names}
        own = {moved.get(name, name): value for name, value in metrics.items()}
        dropped = {"train/dropped_episodes": self.dropped} if self.dropped else {}
        return episode_means(self.recent, "train/") | {"train/episodes": self.episodes} | dropped | own

    def write_row(self, step: int, evaluation: Row) -> None:
        if step == self.logged_step and self.logged_seconds:
            return  # The run was killed after its last row, and has only been finished off.
        seconds = self.seconds
        row = {
            "step": step,
            "seconds": seconds,
            **self.with_episodes({name: total / count for name, (total, count) in self.totals.items()}),
            **evaluation,
            "speed/steps_per_second": (step - self.logged_step) / (seconds - self.logged_seconds),
            **{f"seconds_in/{activity}": spent for activity, spent in self.stopwatch.seconds.items()},
        }
        with self.stopwatch.timing("logging"):
            self.logger.write_row(row)
        self.totals, self.logged_step, self.logged_seconds = {}, step, seconds
        self.evaluation = evaluation or self.evaluation

    def write_pictures(self, step: int, pictures: dict[str, NDArray[np.uint8]]) -> None:
        for name, pixels in pictures.items():
            self.logger.write_picture(name, step, self.folder.write_picture(name, step, pixels))

    def state_dict(self) -> dict[str, Any]:
        return {
            "recent": list(self.recent),
            "episodes": self.episodes,
            "dropped": self.dropped,
            "longest_episode": self.longest_episode,
            "env_names": sorted(self.env_names),
            "totals": self.totals,
            "logged": (self.logged_step, self.logged_seconds),
            "seconds": self.seconds,
            "seconds_in": dict(self.stopwatch.seconds),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.recent.extend(state["recent"])
        self.env_names.update(state.get("env_names", ()), *self.recent)
        self.episodes, self.dropped, self.totals = state["episodes"], state.get("dropped", 0), state["totals"]
        self.longest_episode = int(max([state.get("longest_episode", 0), *(each["length"] for each in self.recent)]))
        self.logged_step, self.logged_seconds = state["logged"]
        self.started = time.monotonic() - state["seconds"]
        self.stopwatch.add(state.get("seconds_in", {}))
