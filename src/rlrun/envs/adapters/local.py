"""Plain Gymnasium envs, stepped one after another in this process, and recorded so that a resume can replay them."""

import zlib
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from rlrun.config.schema import EnvSettings
from rlrun.envs.atari import LIFE_LOST
from rlrun.envs.batch import FIRST_COPY, Episode, History, SeedKey, VecStep, episode_seed, later_copy
from rlrun.envs.env_calls import Command, EnvState, Steering, close_env
from rlrun.envs.episodes import Tally
from rlrun.envs.interface import as_reward
from rlrun.envs.make import make_env
from rlrun.envs.randomness import EnvRandomness
from rlrun.envs.spaces import Arrays, Spaces, stack
from rlrun.envs.watchdog import watchdog

_KEEP_THEIR_WORLD = {"gymnasium.envs.box2d.bipedal_walker", "gymnasium.envs.box2d.car_racing"}


class LocalEnvs:
    """A batch of envs that are stepped one after another."""

    def __init__(
        self,
        settings: EnvSettings,
        spaces: Spaces,
        num_envs: int,
        max_replay_steps: int = 0,
        render_mode: str | None = None,
        first: SeedKey = FIRST_COPY,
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

    def reset(self, streams: Sequence[SeedKey]) -> Arrays:
        return stack([env.start(stream, 0) for env, stream in zip(self.envs, streams, strict=True)])

    def send(self, actions: NDArray[Any]) -> None:
        self.actions = actions

    def receive(self) -> VecStep:
        count = self.num_envs
        result = VecStep({}, np.empty(count, np.float32), np.zeros(count, bool), np.zeros(count, bool))
        observations = []
        for index, (env, action) in enumerate(zip(self.envs, self.actions, strict=True)):
            observation, result.reward[index], terminated, truncated, info = env.step(action)
            life_lost = info.get(LIFE_LOST, False)
            if terminated or truncated or life_lost:
                result.terminated[index] = terminated or life_lost
                result.truncated[index] = not result.terminated[index]
                result.final_observations.append(observation)
            if terminated or truncated:
                result.episodes.append(env.tally.episode())
                observation = env.start(env.stream, env.episode + 1)
            observations.append(observation)
        result.observation = stack(observations)
        return result

    def episodes_so_far(self) -> list[Episode]:
        return [env.tally.episode() for env in self.envs]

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


@dataclass
class _Record:
    """All that went into one episode."""

    state: EnvState  # before its reset
    actions: list[NDArray[Any]] = field(default_factory=list)
    commands: list[tuple[int, int, Command]] = field(default_factory=list)  # steps before each, and its number


class RecordedEnv:
    """Each episode has its own seed, so it can be replayed.

    The episode before the current one is replayed too. That shows whether a new env behaves as a used one does
    through a whole episode, and not just as far as the current one has come.
    """

    def __init__(
        self, settings: EnvSettings, spaces: Spaces, max_replay_steps: int, render_mode: str | None, copy: SeedKey
    ):
        self.randomness = EnvRandomness(settings)
        with watchdog, self.randomness.building(copy):
            self.env = make_env(settings, render_mode)
        self.randomness.adopt(self.env)
        self.spaces, self.max_replay_steps = spaces, max_replay_steps
        self.steering, self.keeps_its_world = Steering(self.env), keeps_its_world(self.env)
        self.record, self.is_new = _Record(None), True
        self.previous: tuple[_Record, float, int] | None = None  # with its return and its last observation's checksum
        self.tally = Tally()

    def start(self, stream: SeedKey, episode: int) -> Arrays:
        self.stream, self.episode = stream, episode
        self.tally, self.record = Tally(), _Record(None)
        if episode == 0:
            self.previous = None
        if self.max_replay_steps:
            # A `state_dict` may need what only a reset sets.
            with suppress(Exception) if self.is_new else nullcontext():
                self.record.state = self.steering.state()
        if self.keeps_its_world:
            renew_world(self.env)
        self.is_new = False
        seed = episode_seed(stream, episode)
        with watchdog, self.randomness.episode(seed):
            return self.spaces.encode(*self.env.reset(seed=seed))

    def step(self, action: NDArray[Any]) -> tuple[Arrays, float, bool, bool, dict[str, Any]]:
        with watchdog, self.randomness:
            observation, reward, terminated, truncated, info = self.env.step(self.spaces.decode(action))
        reward = as_reward(reward)
        observation = self.spaces.encode(observation, info)
        self.tally.add(reward, info)
        is_recorded = self.tally.length <= self.max_replay_steps
        if is_recorded:
            self.record.actions.append(action)
        if terminated or truncated:
            self.previous = (self.record, self.tally.total_reward, _checksum(observation)) if is_recorded else None
        return observation, reward, terminated, truncated, info

    def command(self, command: Command, number: int | None = None) -> Any:
        count, kept = self.steering.count, command.is_storable and deepcopy(command)
        with watchdog, self.randomness:
            result = self.steering.carry_out(command, number)
        if kept and self.steering.count > count and self.tally.length <= self.max_replay_steps:
            self.record.commands.append((self.tally.length, self.steering.count, kept))
        return result

    def load_state(self, state: EnvState) -> None:
        if state is None:
            return
        if self.is_new and not all(Command(*command).sets for _, command in state["commands"]):
            self.env.reset(seed=0)  # The methods may count on it.
        self.steering.load(state)

    def history(self) -> History:
        if self.tally.length > len(self.record.actions):
            return f"an episode was longer than checkpoint.max_replay_steps={self.max_replay_steps}"
        if names := self.steering.unstorable:
            return f"a callback gave the env's {min(names)} a value that a checkpoint can't hold"
        history = _stored(self.record, self.tally.total_reward) | {"stream": self.stream, "episode": self.episode}
        if self.previous:
            record, total_reward, checksum = self.previous
            history["previous"] = _stored(record, total_reward) | {"checksum": checksum}
        return history

    def replay(self, history: History) -> Arrays | None:
        """The observation that it reaches, or None if anything goes differently."""
        if isinstance(history, str):
            return None
        stream, episode = history["stream"], history["episode"]
        if previous := history.get("previous"):
            observation = self._replay_episode(stream, episode - 1, previous, ends=True)
            if observation is None or _checksum(observation) != previous["checksum"]:
                return None
        return self._replay_episode(stream, episode, history, ends=False)

    def _replay_episode(self, stream: SeedKey, episode: int, stored: dict[str, Any], ends: bool) -> Arrays | None:
        self.load_state(stored.get("state"))
        observation, has_ended = self.start(stream, episode), False
        commands = list(reversed(stored.get("commands", [])))
        for action in [*stored["actions"], None]:
            while commands and commands[-1][0] == self.tally.length:
                _, number, command = commands.pop()
                self.command(Command(*command), number)
            if action is None:
                break
            if has_ended:
                return None
            observation, _, terminated, truncated, _ = self.step(action)
            has_ended = terminated or truncated
        return observation if has_ended == ends and self.tally.total_reward == stored["return"] else None


def _stored(record: _Record, total_reward: float) -> dict[str, Any]:
    return vars(record) | {"actions": np.array(record.actions), "return": total_reward}


def _checksum(observation: Arrays) -> int:
    return zlib.crc32(b"".join(array.tobytes() for array in observation.values()))


def keeps_its_world(env: gym.Env[Any, Any]) -> bool:
    return any(each.__module__ in _KEEP_THEIR_WORLD for each in type(env.unwrapped).__mro__)


def renew_world(env: gym.Env[Any, Any]) -> None:
    """Before a reset. A used world resolves contacts in an order that depends on the bodies that it once held."""
    inner: Any = env.unwrapped
    inner._destroy()
    inner.world = type(inner.world)(gravity=tuple(inner.world.gravity))
