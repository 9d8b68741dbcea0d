"""Gymnasium envs stepped in this process."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlrun.config.schema import EnvSettings
from rlrun.envs.atari import LIFE_LOST
from rlrun.envs.batch import FIRST_COPY, History, Stream, Transition, later_copy, summarise
from rlrun.envs.recorded import RecordedEnv
from rlrun.envs.spaces import Arrays, Spaces, stack
from rlrun.envs.steering import Command, EnvState, close_env


class LocalEnvs:
    """A batch of envs that are stepped one after another."""

    def __init__(
        self,
        settings: EnvSettings,
        spaces: Spaces,
        num_envs: int,
        max_replay_steps: int = 0,
        render_mode: str | None = None,
        first: Stream = FIRST_COPY,
    ) -> None:
        self.num_envs = num_envs
        self.envs: list[RecordedEnv] = []
        try:
            while len(self.envs) < num_envs:
                copy = later_copy(first, len(self.envs))
                self.envs.append(RecordedEnv(settings, spaces, max_replay_steps, render_mode, copy))
        except Exception as error:
            if len(self.envs) == 1:
                error.add_note("If only one instance of this env can exist at a time, use env.num_envs=1.")
            self.close()
            raise

    def reset(self, streams: Sequence[Stream]) -> Arrays:
        return stack([env.start(stream, 0) for env, stream in zip(self.envs, streams, strict=True)])

    def send(self, actions: NDArray[Any]) -> None:
        self.actions = actions

    def receive(self) -> Transition:
        count = self.num_envs
        result = Transition({}, np.empty(count, np.float32), np.zeros(count, bool), np.zeros(count, bool))
        observations = []
        for index, (env, action) in enumerate(zip(self.envs, self.actions, strict=True)):
            observation, result.reward[index], terminated, truncated, info = env.step(action)
            life_lost = info.get(LIFE_LOST, False)
            if terminated or truncated or life_lost:
                result.terminated[index] = terminated or life_lost
                result.truncated[index] = not result.terminated[index]
                result.final_observations.append(observation)
            if terminated or truncated:
                result.episodes.append(summarise(env.total_reward, env.length, info))
                observation = env.start(env.stream, env.episode + 1)
            observations.append(observation)
        result.observation = stack(observations)
        return result

    def histories(self) -> list[History]:
        return [env.history() for env in self.envs]

    def restore(self, histories: Sequence[History]) -> list[Arrays | None]:
        return [env.replay(each) for env, each in zip(self.envs, histories, strict=True)]

    def command(self, commands: Sequence[Command]) -> list[Any]:
        return [env.command(each) for env, each in zip(self.envs, commands, strict=True)]

    def states(self) -> list[EnvState]:
        return [env.steering.state() for env in self.envs]

    def load_states(self, states: Sequence[EnvState]) -> None:
        for env, state in zip(self.envs, states, strict=True):
            env.load_state(state)

    def render(self) -> Any:
        return self.envs[0].env.render()

    def close(self) -> None:
        while self.envs:
            close_env(self.envs.pop(0).env)
