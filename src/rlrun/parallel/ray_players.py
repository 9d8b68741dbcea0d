"""Players in Ray actors."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from rlrun.config.schema import CollectorSettings
from rlrun.errors import RunError
from rlrun.parallel.player import Player
from rlrun.parallel.ray_session import ray_session
from rlrun.parallel.wire import Parcel
from rlrun.processes import attempt
from rlrun.runs.machine import cores

log = logging.getLogger(__name__)


class RayPlayers:
    def __init__(self, settings: CollectorSettings) -> None:
        self.cleanup = ExitStack()
        # On our own Ray there is room for all: workers whose envs mostly wait needn't have a core each.
        room = {} if settings.address else {"num_cpus": max(cores(), settings.workers)}
        self.ray = self.cleanup.enter_context(ray_session(settings.address, **room))
        self.actor_class = self.ray.remote(num_cpus=1)(_Actor)
        self.actors: dict[int, Any] = {}
        self.tasks: dict[Any, int] = {}
        if (free := self.ray.available_resources().get("CPU", 0)) < settings.workers:
            log.warning("collector.workers=%d, and Ray has %g free CPUs. Waiting for more.", settings.workers, free)

    def start(self, number: int, brief: Parcel) -> None:
        self.actors[number] = self.actor_class.remote(brief, str(Path.cwd()))

    def ask(self, numbers: Iterable[int], weights: bytes) -> None:
        shared = self.ray.put(weights)  # A machine fetches it once, however many workers it has.
        self.tasks |= {self.actors[number].play.remote(shared): number for number in numbers}

    def answers(self, seconds: float) -> Iterator[tuple[int, bytes | None]]:
        errors = self.ray.exceptions
        for task in self.ray.wait(list(self.tasks), num_returns=len(self.tasks), timeout=seconds)[0]:
            number = self.tasks.pop(task)
            try:
                failure, answer = self.ray.get(task)
            except (errors.RayActorError, errors.ObjectLostError, errors.OutOfMemoryError) as error:
                if getattr(error, "actor_init_failed", False):
                    raise RunError(f"Ray could not start worker {number}: {error}") from error
                self.ray.kill(self.actors[number])  # in case it is only out of reach
                failure, answer = None, None
            except errors.RayError as error:
                raise RunError(f"Ray could not run worker {number}: {error}") from error
            if failure:
                raise RunError(failure)
            yield number, answer

    def close(self) -> None:
        # Ray ends actors that nobody refers to. To kill them would block if a signal has ended Ray itself.
        self.actors, self.tasks = {}, {}
        self.cleanup.close()


class _Actor:
    def __init__(self, brief: Parcel, folder: str) -> None:
        self.brief = brief
        self.player: Player | None = None
        with suppress(OSError):  # Where the machines share it, relative paths mean what they do to the learner.
            os.chdir(folder)

    def play(self, weights: bytes) -> tuple[str | None, bytes | None]:
        def work() -> bytes:
            self.player = self.player or Player(self.brief)
            return self.player.play(weights)

        return attempt("a Ray worker", work)
