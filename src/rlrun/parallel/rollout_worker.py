"""A remote collector's worker: some of the run's envs, and a copy of the policy on the CPU."""

from functools import partial
from typing import Any, NamedTuple

import torch

from rlrun.algos.contract import algorithm_class
from rlrun.config.schema import Settings
from rlrun.envs.batch import TRAINING
from rlrun.envs.factory import make_envs
from rlrun.envs.spaces import Spaces
from rlrun.errors import EnvFailure, RunError
from rlrun.experience.collector import Collector
from rlrun.experience.real_steps import collector_class
from rlrun.experience.source import Collected
from rlrun.nets.policy import Policy
from rlrun.parallel import wire
from rlrun.runs import randomness
from rlrun.system.processes import attempt

# A collector's state and its generators'; or only `restarts` and any `env_states`, to begin new episodes.
CollectorState = dict[str, Any]


def make_collector(settings: Settings, spaces: Spaces, policy: Policy, envs: range, threads: int) -> Collector:
    """For these of the run's envs."""
    first = settings.seed, TRAINING, envs.start
    build = partial(make_envs, settings.env, spaces, len(envs), threads, settings.checkpoint.max_replay_steps, first)
    batch = build()
    return collector_class(batch)(batch, spaces, policy, settings.seed, envs.start, build, settings.env.max_restarts)


class WorkerResult(NamedTuple):
    """What a rollout worker sends back for each request."""

    failure: RunError | None
    value: Any  # what was collected, or what the commands gave
    collector_state: CollectorState  # from which another worker can go on
    obstacle: str | None  # why this one could not go on from the state that it was given


class RolloutWorker:
    """Collects a rollout with whatever weights it is sent."""

    def __init__(self, payload: wire.Payload) -> None:
        settings, spaces, envs, collector_state = payload.open()
        torch.set_num_threads(1)
        self.rollout_steps, self.restarts = settings.algo.rollout_steps, collector_state["restarts"]
        self.policy = policy = algorithm_class(settings.algo).make_policy(settings.algo, spaces).eval()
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
