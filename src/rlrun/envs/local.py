"""Gymnasium envs stepped in this process."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlrun.config.schema import EnvSettings
from rlrun.envs.atari import LIFE_LOST
from rlrun.envs.batch import History, Stream, Transition, episode_seed, summarise
from rlrun.envs.build import make_env
from rlrun.envs.spaces import Arrays, Spaces, stack


class LocalEnvs:
    """A batch of envs that are stepped one after another."""

    def __init__(
        self,
        settings: EnvSettings,
        spaces: Spaces,
        num_envs: int,
        max_replay_steps: int = 0,
        render_mode: str | None = None,
    ) -> None:
        self.num_envs = num_envs
        self.envs = [_RecordedEnv(settings, spaces, max_replay_steps, render_mode) for _ in range(num_envs)]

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

    def render(self) -> Any:
        return self.envs[0].env.render()

    def close(self) -> None:
        for env in self.envs:
            env.env.close()


class _RecordedEnv:
    """One env and the record of its current episode. Each episode has its own seed, so it can be replayed."""

    def __init__(self, settings: EnvSettings, spaces: Spaces, max_replay_steps: int, render_mode: str | None):
        self.env = make_env(settings, render_mode)
        self.spaces = spaces
        self.max_replay_steps = max_replay_steps

    def start(self, stream: Stream, episode: int) -> Arrays:
        self.stream, self.episode = stream, episode
        self.total_reward, self.length = 0.0, 0
        self.actions: list[NDArray[Any]] = []
        return self.spaces.encode(*self.env.reset(seed=episode_seed(stream, episode)))

    def step(self, action: NDArray[Any]) -> tuple[Arrays, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(self.spaces.decode(action))
        reward = reward.item() if isinstance(reward, np.ndarray) else float(reward)
        self.total_reward += reward
        self.length += 1
        if self.length <= self.max_replay_steps:
            self.actions.append(action)
        return self.spaces.encode(observation, info), reward, terminated, truncated, info

    def history(self) -> History:
        if self.length > len(self.actions):
            return f"an episode was longer than checkpoint.max_replay_steps={self.max_replay_steps}"
        actions = np.array(self.actions)
        return {
            "stream": self.stream,
            "episode": self.episode,
            "actions": actions,
            "return": self.total_reward,
        }

    def replay(self, history: History) -> Arrays | None:
        if isinstance(history, str):
            return None
        observation = self.start(history["stream"], history["episode"])
        for action in history["actions"]:
            observation, _, terminated, truncated, _ = self.step(action)
            if terminated or truncated:
                return None
        return observation if self.total_reward == history["return"] else None
