"""Gathering segments in other processes, which may die.

Each segment comes with the state of the worker that made it. So neither a save nor a stop waits for the workers,
and a dead worker's replacement collects the very segment that was lost.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch

from rlrun.algos.contract import make_policy
from rlrun.config.schema import Settings
from rlrun.envs.env_calls import Command
from rlrun.envs.episodes import mean_by_name
from rlrun.envs.spaces import Spaces
from rlrun.errors import EnvFailure, RunError, UsageError
from rlrun.experience.collector import make_collector
from rlrun.experience.segment import side_by_side
from rlrun.experience.source import WORKERS_CHANGED, Collected, EnvStates, env_states_in
from rlrun.nets.policy import Policy
from rlrun.parallel import wire
from rlrun.runs import randomness
from rlrun.system.processes import SECONDS_BETWEEN_CHECKS, attempt, shares

log = logging.getLogger(__name__)


MOST_DEATHS_IN_A_SEGMENT = 3
# A collector's state and its generators'; or only `restarts` and any `env_states`, to begin new episodes.
CollectorState = dict[str, Any]


class WorkerResult(NamedTuple):
    """What a rollout worker sends back for each request."""

    failure: RunError | None
    value: Any  # what was collected, or what the commands gave
    collector_state: CollectorState  # from which another worker can go on
    obstacle: str | None  # why this one could not go on from the state that it was given


class WorkerGroup(Protocol):
    """Where the workers run. Each has a number."""

    def start(self, number: int, payload: wire.Payload) -> None: ...

    def ask(self, numbers: Iterable[int], method: str, argument: bytes) -> None:
        """Call a method of these `RolloutWorker`s."""

    def answers(self, seconds: float) -> Iterator[tuple[int, bytes | None]]:
        """Those that come within the time. None stands for a worker that has died."""

    def close(self) -> None: ...


class RemoteCollector:
    """A `Source` whose envs are divided among `collector.workers` workers."""

    unfinished_steps = 0

    def __init__(self, settings: Settings, spaces: Spaces, policy: Policy, envs: range, workers: WorkerGroup) -> None:
        self.settings, self.spaces, self.policy, self.workers = settings, spaces, policy, workers
        self.shares = [envs[share.start : share.stop] for share in shares(len(envs), settings.collector.worker_count)]
        self.weights: bytes | None = None  # that the segment under way is collected with
        self.lag = 0  # updates that they will have missed when that segment is learned from
        self.collector_states: list[CollectorState] = []

    def start(self, restarts: int = 0, env_states: EnvStates | None = None) -> None:
        if not self.collector_states:  # Otherwise a command has started the workers.
            self._resume([{"restarts": restarts, "env_states": env_states or {}} for _ in self.shares])

    def fill(self, length: int, should_pause: Callable[[], bool]) -> bool:
        if self.weights is None:
            self._ask(wire.dumps(self.policy.state_dict()), lag=0)
        waiting_since = time.perf_counter()
        if not self._wait(should_pause):
            return False
        self.seconds_waited = time.perf_counter() - waiting_since
        return True

    def take(self) -> Collected:
        assert self.weights is not None
        parts: list[Collected] = self._take_results()
        segment = side_by_side([part.segment for part in parts])
        totals = [name for name in parts[0].metrics if name.startswith("collector/")]
        metrics = mean_by_name([part.metrics for part in parts]) | {
            **{name: sum(part.metrics[name] for part in parts) for name in totals},
            "collector/lag": float(self.lag),
            "collector/weight_bytes": float(len(self.weights)),
            "collector/bytes_per_step": sum(map(len, self.answers.values())) / segment.reward.numel(),
        }
        slowest = max((part.seconds for part in parts), key=lambda seconds: sum(seconds.values()))
        self.weights = None
        if self.settings.collector.lag:
            self._ask(wire.dumps(self.policy.state_dict()), lag=1)
        episodes = [episode for part in parts for episode in part.episodes]
        overhead = max(0.0, self.seconds_waited - sum(slowest.values()))
        return Collected(segment, episodes, metrics, slowest | {"waiting": overhead})

    def command(self, commands: Sequence[Command]) -> list[Any]:
        if self.settings.collector.lag:
            raise UsageError("run.envs can't reach envs that are already a rollout ahead. Use collector.lag=0.")
        self.start()
        self._send("command", wire.dumps(list(commands)))
        self._wait(should_pause=lambda: False)
        return [result for results in self._take_results() for result in results]

    def state_dict(self) -> dict[str, Any]:
        return {
            "restarts": max(state["restarts"] for state in self.collector_states),
            "bookmarks": self.collector_states,
            "lagging_weights": wire.loads(self.weights) if self.weights and self.lag else None,
        }

    def load_state_dict(self, saved: dict[str, Any]) -> str | None:
        if len(saved.get("bookmarks", ())) != len(self.shares):
            self.start(saved["restarts"] + 1, env_states_in(saved))
            return WORKERS_CHANGED
        self._resume(saved["bookmarks"])
        if saved["lagging_weights"] and self.settings.collector.lag:
            self._ask(wire.dumps(saved["lagging_weights"]), lag=1)
        return None

    def close(self) -> None:
        self.workers.close()

    def _resume(self, collector_states: list[CollectorState]) -> None:
        self.collector_states = collector_states
        for number in range(len(collector_states)):
            self._start_worker(number)

    def _start_worker(self, number: int) -> None:
        payload = wire.Payload.of(self.settings, self.spaces, self.shares[number], self.collector_states[number])
        self.workers.start(number, payload)

    def _ask(self, weights: bytes, lag: int) -> None:
        self.weights, self.lag = weights, lag
        self._send("play", weights)

    def _send(self, method: str, argument: bytes) -> None:
        self.request, self.deaths = (method, argument), [0] * len(self.shares)
        self.answers: dict[int, bytes] = {}
        self.workers.ask(range(len(self.shares)), method, argument)

    def _wait(self, should_pause: Callable[[], bool]) -> bool:
        """For all answers; false after a pause. A worker that has failed is saved as it is now."""
        while len(self.answers) < len(self.shares):
            answers = list(self.workers.answers(SECONDS_BETWEEN_CHECKS))
            if should_pause():  # before any is replaced: the same signal may have ended them
                return False
            for number, answer in answers:
                if answer is None:
                    self._replace(number)
                else:
                    self.answers[number] = answer
        self.results: list[WorkerResult] = [wire.loads(self.answers[number]) for number in sorted(self.answers)]
        for number, result in enumerate(self.results):
            if result.failure:
                self.collector_states[number] = result.collector_state
                raise result.failure
        return True

    def _take_results(self) -> list[Any]:
        if obstacle := next(filter(None, (each.obstacle for each in self.results)), None):
            log.warning("A worker started fresh episodes, so the run is not exactly as it would be: %s.", obstacle)
        self.collector_states = [each.collector_state for each in self.results]
        return [each.value for each in self.results]

    def _replace(self, number: int) -> None:
        self.deaths[number] += 1
        if self.deaths[number] == MOST_DEATHS_IN_A_SEGMENT:
            raise RunError(f"worker {number} died {MOST_DEATHS_IN_A_SEGMENT} times within one rollout")
        if self.deaths[number] == 1:
            log.warning("Worker %d died. Another takes over where it was, once there is a CPU for it.", number)
        else:  # The episode itself may be what kills it.
            log.warning("Worker %d died again. Another starts fresh episodes.", number)
            state = self.collector_states[number]
            self.collector_states[number] = {"restarts": state["restarts"] + 1, "env_states": env_states_in(state)}
        self._start_worker(number)
        self.workers.ask([number], *self.request)


class RolloutWorker:
    """Collects a rollout with whatever weights it is sent."""

    def __init__(self, payload: wire.Payload) -> None:
        settings, spaces, envs, collector_state = payload.open()
        torch.set_num_threads(1)
        self.rollout_steps, self.restarts = settings.algo.rollout_steps, collector_state["restarts"]
        self.policy = policy = make_policy(settings.algo, spaces).eval()
        randomness.seed_worker(settings.seed, envs.start, self.restarts)
        self.collector = make_collector(settings, spaces, policy, envs, threads=1)
        self.has_started, self.obstacle = "random" in collector_state, None
        if self.has_started:
            self.obstacle = self.collector.load_state_dict(collector_state)
            randomness.set_state(collector_state["random"], policy.device)
        else:  # The first reset waits for any commands.
            self.collector.load_env_states(collector_state.get("env_states", {}))

    def play(self, weights: bytes) -> bytes:
        if not self.has_started:
            self.collector.start(self.restarts)
            self.has_started = True
        self.policy.load_state_dict(wire.loads(weights))
        failure, collected = attempt("a Ray worker", self._collect)
        if failure and not isinstance(failure, EnvFailure):
            raise failure
        return self._answer(failure, collected)

    def command(self, commands: bytes) -> bytes:
        return self._answer(*attempt("a Ray worker", partial(self.collector.command, wire.loads(commands))))

    def close(self) -> None:
        self.collector.close()

    def _collect(self) -> Collected:
        self.collector.fill(self.rollout_steps, should_pause=lambda: False)
        return self.collector.take()

    def _answer(self, failure: RunError | None, value: Any) -> bytes:
        if self.has_started:
            state = self.collector.state_dict() | {"random": randomness.get_state(self.policy.device)}
        else:
            state = {"restarts": self.restarts, "env_states": self.collector.env_states}
        obstacle, self.obstacle = self.obstacle, None
        return wire.dumps(WorkerResult(failure, value, state, obstacle))
