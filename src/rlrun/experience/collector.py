"""Playing a policy in a batch of envs to gather segments."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rlrun.envs.batch import TRAINING, Envs, Restarts, VecStep, check_observation, check_step
from rlrun.envs.env_calls import Command, Steerable, close_env
from rlrun.envs.spaces import Arrays, Spaces, stack
from rlrun.errors import EnvFailure, RunError, UsageError
from rlrun.experience.segment import Segment
from rlrun.experience.source import WORKERS_CHANGED, Collected, EnvStates, env_states_in
from rlrun.nets.policy import CPU, Policy, State, Tensors, to_device, to_tensors
from rlrun.system.compiling import Compilable
from rlrun.system.machine import one_thread
from rlrun.system.timing import Stopwatch


@dataclass
class _Step:
    observation: Arrays
    episode_start: NDArray[np.bool_]
    state: State
    action: NDArray[Any]
    extras: Tensors
    result: VecStep


class Collector:
    """A `Source` that plays in this process."""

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
        self.stopwatch = Stopwatch()
        self.rebuild, self.rebuilds, self.has_failed = rebuild, Restarts(max_rebuilds), False
        self.env_states: EnvStates = {}  # as last seen: failed envs may not be able to tell

    @property
    def unfinished_steps(self) -> int:
        return len(self.unfinished) * self.envs.num_envs

    def start(self, restarts: int = 0, env_states: EnvStates | None = None) -> None:
        count = self.envs.num_envs
        self.load_env_states(env_states or {})
        self.restarts = restarts
        self.observation = self.envs.reset([(self.seed, TRAINING, index, restarts) for index in self.indices])
        check_observation(self.observation, self.spaces)
        self.episode_start = np.ones(count, bool)
        self.state, self.noise = self.policy.initial_state(count), self.policy.initial_noise(count)
        self.unfinished = []

    @one_thread()
    def fill(self, length: int, should_pause: Callable[[], bool]) -> bool:
        while len(self.unfinished) < length:
            if should_pause():
                return False
            self._step()
        return True

    def take(self) -> Collected:
        steps, self.unfinished = self.unfinished, []
        episodes = [episode for step in steps for episode in step.result.episodes]
        with self.stopwatch.timing("acting"):
            segment = self._assemble(steps)
        metrics = {"collector/env_restarts": float(self.rebuilds.used)} if self.rebuilds.limit else {}
        return Collected(segment, episodes, metrics, self.stopwatch.take())

    def command(self, commands: Sequence[Command]) -> list[Any]:
        if not isinstance(self.envs, Steerable):
            raise UsageError("run.envs can't reach into this vector env. Use env.workers=1 for Gymnasium's own envs.")
        results = self.envs.command(commands[self.indices.start : self.indices.stop])
        with suppress(Exception):  # A `state_dict` may need what only a reset sets.
            self._note_env_states()
        return results

    def load_env_states(self, states: EnvStates) -> None:
        if states and isinstance(self.envs, Steerable):
            self.env_states = {index: states[index] for index in self.indices if index in states}
            self.envs.load_states([states.get(index) for index in self.indices])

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
        with self.stopwatch.timing("env"):
            try:
                self.envs.send(action)
                result = self.envs.receive()
                check_step(result, self.spaces)
            except (Exception, SystemExit) as error:
                return self._recover(error)
        self.unfinished.append(_Step(self.observation, self.episode_start, self.state, action, decision.extras, result))
        self.observation, self.state = result.observation, decision.state
        if self.noise:
            self.state, self.noise = self.state[: -len(self.noise)], self.state[-len(self.noise) :]
        self.episode_start = result.terminated | result.truncated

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
        """The steps that were gathered stay, and their episodes count as truncated."""
        unfinished = self.unfinished
        if unfinished:
            last = unfinished[-1].result
            ended, finals = last.terminated | last.truncated, iter(last.final_observations)
            finals_of_all = [next(finals) if each else _row(last.observation, env) for env, each in enumerate(ended)]
            unfinished[-1].result = replace(last, truncated=~last.terminated, final_observations=finals_of_all)
        self.start(self.restarts + 1, env_states)
        self.unfinished = unfinished

    def _note_env_states(self) -> None:
        if isinstance(self.envs, Steerable):
            states = zip(self.indices, self.envs.states(), strict=True)
            self.env_states = {index: state for index, state in states if state is not None}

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

    def state_dict(self) -> dict[str, Any]:
        if not self.has_failed:
            self._note_env_states()
        return {
            "restarts": self.restarts,
            "histories": ["the env had failed"] if self.has_failed else self.envs.histories(),
            "env_states": self.env_states,
            "observation": self.observation,
            "episode_start": self.episode_start,
            "state": self.state,
            "noise": self.noise,
            "unfinished": [vars(step) | {"result": vars(step.result)} for step in self.unfinished],
        }

    def load_state_dict(self, saved: dict[str, Any]) -> str | None:
        if "histories" not in saved:
            self.start(saved["restarts"] + 1, env_states_in(saved))
            return WORKERS_CHANGED
        self.restarts, self.observation = saved["restarts"], saved["observation"]
        self.episode_start, self.state, self.noise = saved["episode_start"], saved["state"], saved.get("noise", ())
        self.unfinished = [_Step(**step | {"result": VecStep(**step["result"])}) for step in saved["unfinished"]]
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
