"""Rollout workers in Ray actors."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from rlrun.config.schema import CollectorSettings
from rlrun.errors import RunError
from rlrun.parallel.ray_session import ray_session
from rlrun.parallel.remote import RolloutWorker
from rlrun.parallel.wire import Payload
from rlrun.system.machine import cores
from rlrun.system.processes import SECONDS_TO_CLOSE, attempt
from rlrun.system.signals import lift_shield

log = logging.getLogger(__name__)

SECONDS_BEFORE_A_WARNING = 5


class RayWorkers:
    """A `WorkerGroup` with a Ray actor for each worker."""

    def __init__(self, settings: CollectorSettings) -> None:
        self.cleanup, self.count = ExitStack(), settings.worker_count
        # On our own Ray there is room for all: workers whose envs mostly wait needn't have a core each.
        room = {} if settings.address else {"num_cpus": max(cores(), self.count)}
        self.ray = ray = self.cleanup.enter_context(ray_session(settings.address, **room))
        # All or none, so that runs which share a cluster can't each hold a part of what they need.
        cpus = ray.util.placement_group([{"CPU": 1}] * self.count)
        self.cleanup.callback(ray.util.remove_placement_group, cpus)
        strategy = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(cpus)
        self.actor_class = ray.remote(num_cpus=1, scheduling_strategy=strategy)(_Actor)
        self.actors: dict[int, Any] = {}
        self.tasks: dict[Any, int] = {}
        if not cpus.wait(SECONDS_BEFORE_A_WARNING):
            log.warning("Waiting for Ray to have %d free CPUs, one for each of collector.workers.", self.count)

    def start(self, number: int, payload: Payload) -> None:
        self.actors[number] = self.actor_class.remote(payload, str(Path.cwd()))

    def ask(self, numbers: Iterable[int], method: str, argument: bytes) -> None:
        shared = self.ray.put(argument)  # A machine fetches it once, however many workers it has.
        self.tasks |= {self.actors[number].serve.remote(method, shared): number for number in numbers}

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
                raise failure
            yield number, answer

    def close(self) -> None:
        with self.cleanup:
            if closings := [actor.close.remote() for actor in self.actors.values()]:
                self.ray.wait(closings, num_returns=len(closings), timeout=SECONDS_TO_CLOSE)
            self.actors = {}


class _Actor:
    def __init__(self, payload: Payload, folder: str) -> None:
        lift_shield()
        self.payload = payload
        self.worker: RolloutWorker | None = None
        with suppress(OSError):  # Where the machines share it, relative paths mean what they do to the learner.
            os.chdir(folder)

    def serve(self, method: str, argument: bytes) -> tuple[RunError | None, bytes | None]:
        def work() -> bytes:
            self.worker = self.worker or RolloutWorker(self.payload)
            return getattr(self.worker, method)(argument)

        return attempt("a Ray worker", work)

    def close(self) -> None:
        if self.worker:
            self.worker.close()
