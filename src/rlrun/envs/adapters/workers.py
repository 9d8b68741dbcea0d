"""Gymnasium envs stepped in subprocesses, for slow simulators."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlrun.config.schema import EnvSettings
from rlrun.envs.adapters.local import LocalEnvs
from rlrun.envs.batch import FIRST_COPY, Envs, Episode, History, SeedKey, VecStep, episode_seed, join, later_copy
from rlrun.envs.boundary import watchdog
from rlrun.envs.factories import Parcel
from rlrun.envs.spaces import Arrays, Spaces, concatenate
from rlrun.system.processes import Child, answers, close_all, shares


class WorkerEnvs(Envs):
    """A batch of envs divided among processes. It gives the same results as `LocalEnvs`."""

    def __init__(
        self,
        settings: EnvSettings,
        spaces: Spaces,
        num_envs: int,
        workers: int,
        max_replay_steps: int = 0,
        first: SeedKey = FIRST_COPY,
    ) -> None:
        self.num_envs, self.timeout = num_envs, settings.timeout
        self.shares = shares(num_envs, workers)
        self.workers = [
            Child(
                "an env subprocess",
                Parcel.of(settings.id).open_for,
                _ServedEnvs,
                settings,
                spaces,
                len(share),
                max_replay_steps,
                later_copy(first, share.start),
            )
            for share in self.shares
        ]

    def reset(self, seed_keys: Sequence[SeedKey]) -> Arrays:
        if self.timeout:
            self.episodes_so_far()  # The time that the processes take to start doesn't count.
        self._scatter("reset", seed_keys)
        return concatenate(answers(self.workers, self.timeout))

    def send(self, actions: NDArray[Any]) -> None:
        self._scatter("step", actions)

    def receive(self) -> VecStep:
        return join(answers(self.workers, self.timeout))

    def episodes_so_far(self) -> list[Episode]:
        return self._ask_all("episodes_so_far")

    def apply(self, function: Callable[..., Any], *arguments: Any, timeout: float | None = None) -> list[Any]:
        return self._ask_all("apply", function, *arguments, timeout=timeout)

    def histories(self) -> list[History]:
        return self._ask_all("histories")

    def restore(self, histories: Sequence[History]) -> list[Arrays | None]:
        self._scatter("restore", histories)
        return self._gather()

    def close(self) -> None:
        close_all(self.workers)

    def _scatter(self, method: str, per_env: Any) -> None:
        for worker, share in zip(self.workers, self.shares, strict=True):
            worker.ask((method, per_env[share.start : share.stop]))

    def _ask_all(self, *message: Any, timeout: float | None = None) -> list[Any]:
        for worker in self.workers:
            worker.ask(message)
        return self._gather(timeout)

    def _gather(self, timeout: float | None = None) -> list[Any]:
        return [result for answer in answers(self.workers, timeout) for result in answer]


class _ServedEnvs(LocalEnvs):
    def __init__(
        self, settings: EnvSettings, spaces: Spaces, num_envs: int, max_replay_steps: int, first: SeedKey
    ) -> None:
        if settings.timeout:  # so as to show where it is stuck before it is killed
            watchdog.seconds = min(watchdog.seconds, settings.timeout / 2)
        super().__init__(settings, spaces, num_envs, max_replay_steps, first=first)

    def reset(self, seed_keys: Sequence[SeedKey]) -> Arrays:
        seed = episode_seed(seed_keys[0], 0)  # for global draws that `EnvRandomness` doesn't cover
        random.seed(seed)
        np.random.seed(seed)
        return super().reset(seed_keys)

    def step(self, actions: NDArray[Any]) -> VecStep:
        self.send(actions)
        return self.receive()
