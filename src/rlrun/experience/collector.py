"""Playing a policy in a batch of envs to gather segments."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlrun.config.schema import Settings
from rlrun.envs.adapters import make_envs
from rlrun.envs.batch import TRAINING, Envs, Flags, Restarts, VecStep
from rlrun.envs.boundary import close_env
from rlrun.envs.env_calls import Command, forgotten_calls
from rlrun.envs.episodes import mean_by_name
from rlrun.envs.spaces import Arrays, Spaces, stack
from rlrun.errors import EnvFailure, RunError, UsageError
from rlrun.experience.segment import Segment
from rlrun.experience.source import WORKERS_CHANGED, Collected, EnvStates, env_states_in
from rlrun.nets.policy import CPU, Policy, State, Tensors, to_device, to_tensors
from rlrun.system.compiling import Compilable
from rlrun.system.machine import using_threads
from rlrun.system.timing import Stopwatch

log = logging.getLogger(__name__)

MOST_STEPS_AHEAD = 32


@dataclass
class _Step:
    observation: Arrays
    episode_start: Flags
    state: State
    action: NDArray[Any]
    extras: Tensors
    result: VecStep
    is_pending: Flags | None = None  # the rows that are real and in no segment yet, if the envs can be idle


class Collector:
    """A `Source` that plays in this process, until each env has a rollout of real steps.

    An env that was idle less often than others keeps its surplus for the next rollout. One of more than
    `most_ahead` is dropped, so that no step waits long, and the steps before the gap end as truncated.
    """

    def __init__(
        self,
        envs: Envs,
        spaces: Spaces,
        policy: Policy,
        seed: int,
        first_env: int = 0,
        rebuild: Callable[[], Envs] | None = None,
        max_rebuilds: int = 0,
    ) -> None:
        self.envs, self.spaces, self.policy, self.seed = envs, spaces, policy, seed
        self.indices = range(first_env, first_env + envs.num_envs)  # among all the envs of the run
        self.device, self.act = policy.device, Compilable(policy)
        self.unfinished: list[_Step] = []  # of the segment being gathered
        self.most_ahead, self.stopwatch = MOST_STEPS_AHEAD, Stopwatch()
        self.rebuild, self.rebuilds, self.has_failed = rebuild, Restarts(max_rebuilds), False
        self.env_states: EnvStates = {}  # as last seen: failed envs may not be able to tell

    @property
    def unfinished_steps(self) -> int:
        return int(self._real_steps().sum())

    def start(self, restarts: int = 0, env_states: EnvStates | None = None) -> None:
        count = self.envs.num_envs
        self.load_env_states(env_states or {})
        self.restarts = restarts
        self.observation = self.envs.reset([(self.seed, TRAINING, index, restarts) for index in self.indices])
        self.episode_start, self.follows_gap = np.ones(count, bool), torch.zeros(count, dtype=torch.bool)
        self.state, self.noise = self.policy.initial_state(count), self.policy.initial_noise(count)
        self.unfinished = []

    @using_threads(1)  # The envs' threads or processes need the other cores.
    def fill(self, length: int, should_pause: Callable[[], bool]) -> bool:
        self.length = length
        while (missing := length - self._fewest_steps()) > 0:
            for _ in range(missing):
                if should_pause():
                    return False
                self._step()
        return True

    def _real_steps(self) -> NDArray[Any]:
        if self.envs.is_idle is None or not self.unfinished:
            return np.full(self.envs.num_envs, len(self.unfinished))
        return np.array([step.is_pending for step in self.unfinished]).sum(0)

    def _fewest_steps(self) -> int:
        """An idle env has yet to show the observation that follows its last real step."""
        is_idle = self.envs.is_idle
        return len(self.unfinished) if is_idle is None else int((self._real_steps() - is_idle).min())

    def take(self) -> Collected:
        steps, self.unfinished = self.unfinished, []
        episodes = [episode for step in steps for episode in step.result.episodes]
        if self.spaces.roster:  # An agent that outlasts the others must not lose the ends of its episodes.
            self.most_ahead = max([self.most_ahead, *(2 * int(episode["length"]) for episode in episodes)])
        with self.stopwatch.timing("acting"):
            segment = self._assemble(steps)
            if self.envs.is_idle is not None:
                segment = self._without_idle_rows(segment, steps)
        metrics = {"collector/env_restarts": float(self.rebuilds.used)} if self.rebuilds.limit else {}
        metrics |= mean_by_name([step.result.log for step in steps], "env/")
        return Collected(segment, episodes, metrics, self.stopwatch.take())

    def command(self, commands: Sequence[Command]) -> list[Any]:
        if all(each.is_storable for each in commands):
            commands = deepcopy(commands)  # The envs keep them.
        if not (answers := self.envs.apply(methodcaller("obey", commands))):
            raise UsageError("run.envs can't reach into this vector env. Use env.workers=1 for Gymnasium's own envs.")
        with suppress(Exception):  # A `state_dict` may need what only a reset sets.
            self._note_env_states()
        return [result for answer in answers for result in answer]

    def load_env_states(self, states: EnvStates) -> None:
        if states:
            self.env_states = {index: states[index] for index in self.indices if index in states}
            self.envs.apply(methodcaller("load_states", self.env_states))

    def close(self) -> None:
        close_env(self.envs)

    def _step(self) -> None:
        with self.stopwatch.timing("acting"), torch.inference_mode():  # An env may train a network of its own.
            observation = to_tensors(self.observation, self.device)
            episode_start = to_device(torch.from_numpy(self.episode_start), self.device)
            decision = self.act(observation, (*self.state, *self.noise), episode_start, explore=True)
            action = decision.action.cpu().numpy()
        if action.dtype.kind == "f" and not np.isfinite(action).all():
            raise RunError("the policy's action is not finite")
        is_idle = self.envs.is_idle
        with self.stopwatch.timing("env"):
            try:
                self.envs.send(action)
                result = self.envs.receive()
            except (Exception, SystemExit) as error:
                return self._recover(error)
        is_real = None if is_idle is None else ~is_idle
        step = _Step(self.observation, self.episode_start, self.state, action, decision.extras, result, is_real)
        self.unfinished.append(step)
        self.observation, self.state = result.observation, decision.state
        if self.noise:
            self.state, self.noise = self.state[: -len(self.noise)], self.state[-len(self.noise) :]
        self.episode_start = result.terminated | result.truncated
        if is_idle is not None:
            self._pass_over(is_idle, step)

    def _pass_over(self, is_idle: Flags, step: _Step) -> None:
        """An idle row keeps its memory, from which the value of its final observation is estimated."""
        self.episode_start |= is_idle & step.episode_start
        if step.state and is_idle.any():
            rows = torch.from_numpy(np.flatnonzero(is_idle)).to(self.device)
            with torch.inference_mode():
                pairs = zip(step.state, self.state, strict=True)
                self.state = tuple(new.index_copy(0, rows, old[rows]) for old, new in pairs)

    def _recover(self, error: BaseException) -> None:
        self.has_failed = True
        with suppress(Exception):
            self._note_env_states()
        while self.rebuild and self.rebuilds.take(error):
            close_env(self.envs)
            try:
                self.envs = self.rebuild()
                self._start_fresh_episodes(self.env_states)
            except Exception as again:
                error = again
            else:
                self.has_failed = False
                return
        raise EnvFailure(str(error)) from error

    def _start_fresh_episodes(self, env_states: EnvStates) -> None:
        """The steps that were gathered stay, unless some may be idle, and their episodes count as truncated."""
        unfinished = self.unfinished if self.envs.is_idle is None else []
        if unfinished:
            last = unfinished[-1].result
            ended, finals = last.terminated | last.truncated, iter(last.final_observations)
            finals_of_all = [next(finals) if each else _row(last.observation, env) for env, each in enumerate(ended)]
            unfinished[-1].result = replace(last, truncated=~last.terminated, final_observations=finals_of_all)
        self.start(self.restarts + 1, env_states)
        self.unfinished = unfinished

    def _note_env_states(self) -> None:
        found = self.envs.apply(methodcaller("states"))
        self.env_states = {index: state for each in found for index, state in each.items()}

    def _assemble(self, steps: list[_Step]) -> Segment:
        def over_time(arrays: list[NDArray[Any]]) -> torch.Tensor:
            return torch.from_numpy(np.array(arrays))

        def on_host(state: State) -> State:
            return tuple(each.to(CPU, copy=True) for each in state)  # Autograd refuses what inference mode made.

        finals = [final for step in steps for final in step.result.final_observations]
        no_finals = {name: array[:0] for name, array in self.observation.items()}
        observation, final = stack([step.observation for step in steps]), stack(finals) if finals else no_finals
        self.spaces.monitor.check_rollout(observation, final)
        return Segment(
            observation=to_tensors(observation, CPU),
            action=over_time([step.action for step in steps]),
            reward=over_time([step.result.reward for step in steps]),
            terminated=over_time([step.result.terminated for step in steps]),
            truncated=over_time([step.result.truncated for step in steps]),
            episode_start=over_time([step.episode_start for step in steps]),
            extras={name: torch.stack([step.extras[name] for step in steps]).cpu() for name in steps[0].extras},
            first_state=on_host(steps[0].state),
            last_state=on_host(self.state),
            final_observation=to_tensors(final, CPU),
            last_observation=to_tensors(self.observation, CPU),
        )

    def _without_idle_rows(self, whole: Segment, steps: list[_Step]) -> Segment:
        """Each env's first `length` real steps. Those after them are `unfinished` again."""
        is_pending = np.array([step.is_pending for step in steps])
        # [time, env]: the real steps in order, then the one that comes next, which may be yet to come.
        order = np.argsort(~np.vstack([is_pending, np.ones_like(is_pending[0])]), 0, stable=True)[: self.length + 1]
        has_gap = is_pending.sum(0) - self.length > self.most_ahead
        states = [step.state for step in steps] + [self.state]
        segment = _chosen(whole, states, *map(torch.from_numpy, (order, is_pending.cumsum(0), has_gap)))
        segment.episode_start[0] |= self.follows_gap
        self.follows_gap = torch.from_numpy(has_gap)

        is_pending &= (np.arange(len(steps))[:, None] >= order[-1]) & ~has_gap
        first = int(is_pending.any(1).argmax()) if is_pending.any() else len(steps)
        self.unfinished = [
            replace(step, result=replace(step.result, episodes=[], log={}), is_pending=rows)
            for step, rows in zip(steps[first:], is_pending[first:], strict=True)
        ]
        return segment

    def state_dict(self) -> dict[str, Any]:
        if not self.has_failed:
            self._note_env_states()
        return {
            "restarts": self.restarts,
            "histories": ["the env had failed"] if self.has_failed else self.envs.histories(),
            "env_states": self.env_states,
            "observation": self.observation,
            "episode_start": self.episode_start,
            "follows_gap": self.follows_gap,
            "most_ahead": self.most_ahead,
            "state": self.state,
            "noise": self.noise,
            "unfinished": [vars(step) | {"result": vars(step.result)} for step in self.unfinished],
        }

    def load_state_dict(self, saved: dict[str, Any]) -> str | None:
        if "histories" not in saved:
            self.start(saved["restarts"] + 1, env_states_in(saved))
            return WORKERS_CHANGED
        self.restarts, self.observation = saved["restarts"], saved["observation"]
        self.episode_start, self.most_ahead = saved["episode_start"], saved.get("most_ahead", MOST_STEPS_AHEAD)
        self.follows_gap = saved.get("follows_gap", torch.zeros(len(self.episode_start), dtype=torch.bool)).cpu()
        self.state, self.noise, steps = to_device(
            (saved["state"], saved.get("noise", ()), saved["unfinished"]), self.device
        )
        self.unfinished = [_Step(**step | {"result": VecStep(**step["result"])}) for step in steps]
        if names := {name for state in env_states_in(saved).values() for name in forgotten_calls(state)}:
            log.warning(
                "This resume is not exact if the calls of the env's %s add up, as they were too many or too large "
                "to keep. The env gets the last call, and the numbers that they changed. A state_dict would be exact.",
                " and ".join(sorted(names)),
            )
        if obstacle := self._replay(saved):
            self._start_fresh_episodes(env_states_in(saved))
        else:
            self.load_env_states(env_states_in(saved))
        return obstacle

    def _replay(self, saved: dict[str, Any]) -> str | None:
        if reasons := [history for history in saved["histories"] if isinstance(history, str)]:
            return reasons[0]
        for index, reached in enumerate(self.envs.restore(saved["histories"])):
            stored = _row(saved["observation"], index)
            # Stacking pads a graph as the stored batch did.
            if reached is None or not all(np.array_equal(*pair) for pair in stack([reached, stored]).values()):
                return "the env is not deterministic: the same seed and actions led to another state"
        return None


def _row(observation: Arrays, env: int) -> Arrays:
    return {name: batch[env] for name, batch in observation.items()}


def _chosen(whole: Segment, states: list[State], order: Tensor, owner: Tensor, has_gap: Tensor) -> Segment:
    """The steps that `order` names. `states` has the state before each step of `whole`, and after the last.

    `owner` [time, env] counts the real steps so far: an idle step's reward and end go to the real one before it.
    """
    envs, kept, following = torch.arange(order.shape[1]), order[:-1], order[-1]

    def gathered(values: Tensor) -> Tensor:
        return values.new_zeros(len(values) + 1, len(envs)).scatter_add_(0, owner, values)[1 : len(order)]

    over_time: dict[str, Any] = {name: getattr(whole, name)[kept, envs] for name in ("action", "episode_start")}
    over_time |= {name: gathered(getattr(whole, name)) for name in ("reward", "terminated", "truncated")}
    had_ended = over_time["terminated"] | over_time["truncated"]
    over_time["truncated"][-1] |= has_gap & ~had_ended[-1]
    ended = over_time["terminated"] | over_time["truncated"]
    final_rows = gathered((whole.ended.flatten().cumsum(0) - 1).view_as(whole.ended) * whole.ended)[had_ended]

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


def make_collector(settings: Settings, spaces: Spaces, policy: Policy, envs: range, threads: int) -> Collector:
    """For these of the run's envs."""
    first = settings.seed, TRAINING, envs.start
    build = partial(make_envs, settings.env, spaces, len(envs), threads, settings.checkpoint.max_replay_steps, first)
    return Collector(build(), spaces, policy, settings.seed, envs.start, build, settings.env.max_restarts)
