"""Collecting from a vector env that spends a dummy step on each reset, without training on those steps."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlrun.config.schema import Settings
from rlrun.envs.adapters import make_envs
from rlrun.envs.adapters.vector_env import NativeEnvs
from rlrun.envs.batch import TRAINING
from rlrun.envs.spaces import Spaces
from rlrun.experience.collector import Collector
from rlrun.experience.segment import Segment
from rlrun.experience.source import Collected, EnvStates
from rlrun.nets.policy import CPU, Policy, State, Tensors

MOST_STEPS_AHEAD = 32


class RealStepCollector(Collector):
    """Plays until each env has a rollout of real steps. An env with fewer resets keeps its surplus for the next.

    A surplus of more than MOST_STEPS_AHEAD is dropped, so that no step waits long. The steps before the gap then
    end as a truncated episode does.
    """

    envs: NativeEnvs

    @property
    def unfinished_steps(self) -> int:
        return int(self.real_steps.sum()) if self.unfinished else 0

    def start(self, restarts: int = 0, env_states: EnvStates | None = None) -> None:
        super().start(restarts, env_states)
        self.is_pending: list[NDArray[np.bool_]] = []  # for each of `unfinished`: real, and in no segment yet
        self.real_steps = np.zeros(self.envs.num_envs, int)
        self.follows_gap = torch.zeros(self.envs.num_envs, dtype=torch.bool)

    def fill(self, length: int, should_pause: Callable[[], bool]) -> bool:
        self.length = length
        # An env whose rollout ends an episode must also have shown the next one's first observation.
        while (self.real_steps - self.envs.is_resetting < length).any():
            if not super().fill(len(self.unfinished) + 1, should_pause):
                return False
        return True

    def take(self) -> Collected:
        steps, is_pending = self.unfinished, np.array(self.is_pending)
        states = [step.state for step in steps] + [self.state]
        collected = super().take()
        # [time, env]: the real steps in order, then the one that comes next, which may be yet to come.
        order = np.argsort(~np.vstack([is_pending, np.ones_like(is_pending[0])]), 0, stable=True)[: self.length + 1]
        has_gap = self.real_steps - self.length > MOST_STEPS_AHEAD
        segment = _chosen(collected.segment, states, torch.from_numpy(order), torch.from_numpy(has_gap))
        segment.episode_start[0] |= self.follows_gap
        self.follows_gap = torch.from_numpy(has_gap)

        is_pending &= (np.arange(len(steps))[:, None] >= order[-1]) & ~has_gap
        first = int(is_pending.any(1).argmax()) if is_pending.any() else len(steps)
        self.unfinished = [replace(step, result=replace(step.result, episodes=[])) for step in steps[first:]]
        self.is_pending, self.real_steps = list(is_pending[first:]), is_pending.sum(0)
        return collected._replace(segment=segment)

    def _start_fresh_episodes(self, env_states: EnvStates) -> None:
        self.start(self.restarts + 1, env_states)

    def _step(self) -> None:
        is_dummy, before = self.envs.is_resetting, self.state
        super()._step()
        if not self.unfinished:  # The envs failed, and were rebuilt.
            return
        self.is_pending.append(~is_dummy)
        self.real_steps += ~is_dummy
        self.episode_start = self.episode_start | is_dummy
        if before and is_dummy.any():  # The final observation's value is estimated from the state that led to it.
            rows = torch.from_numpy(np.flatnonzero(is_dummy)).to(self.device)
            with torch.inference_mode():
                self.state = tuple(
                    new.index_copy(0, rows, old[rows]) for old, new in zip(before, self.state, strict=True)
                )


def _chosen(whole: Segment, states: list[State], order: Tensor, has_gap: Tensor) -> Segment:
    """The steps that `order` names. `states` has the state before each step of `whole`, and after the last."""
    envs, kept, following = torch.arange(order.shape[1]), order[:-1], order[-1]
    over_time: dict[str, Any] = {
        name: getattr(whole, name)[kept, envs]
        for name in ("action", "reward", "terminated", "truncated", "episode_start")
    }
    had_ended = whole.ended[kept, envs]
    over_time["truncated"][-1] |= has_gap & ~had_ended[-1]
    ended = over_time["terminated"] | over_time["truncated"]
    final_rows = (whole.ended.flatten().cumsum(0) - 1).view_as(whole.ended)[kept, envs][had_ended]

    next_observation: Tensors = {}
    final_observation: Tensors = {}
    for name, each in whole.observation.items():
        next_observation[name] = torch.cat([each, whole.last_observation[name][None]])[following, envs]
        finals = final_observation[name] = next_observation[name][ended.nonzero()[:, 1]]  # right for the gaps
        finals[had_ended[ended]] = whole.final_observation[name][final_rows]
    stacked = [torch.stack(each).to(CPU) for each in zip(*states, strict=True)]
    return Segment(
        observation={name: each[kept, envs] for name, each in whole.observation.items()},
        extras={name: each[kept, envs] for name, each in whole.extras.items()},
        first_state=tuple(each[order[0], envs] for each in stacked),
        last_state=tuple(each[following, envs] for each in stacked),
        final_observation=final_observation,
        last_observation=next_observation,
        **over_time,
    )


def collector_class(envs: object) -> type[Collector]:
    return RealStepCollector if isinstance(envs, NativeEnvs) and envs.takes_dummy_steps else Collector


def make_collector(settings: Settings, spaces: Spaces, policy: Policy, envs: range, threads: int) -> Collector:
    """For these of the run's envs."""
    first = settings.seed, TRAINING, envs.start
    build = partial(make_envs, settings.env, spaces, len(envs), threads, settings.checkpoint.max_replay_steps, first)
    batch = build()
    return collector_class(batch)(batch, spaces, policy, settings.seed, envs.start, build, settings.env.max_restarts)
