"""Plain Gymnasium envs, stepped one after another in this process, and recorded so that a resume can replay them."""

import zlib
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from rlrun.config.schema import EnvSettings
from rlrun.envs.atari import LIFE_LOST
from rlrun.envs.batch import (
    FIRST_COPY,
    TRAINING,
    Envs,
    Episode,
    History,
    SeedKey,
    VecStep,
    check_observation,
    check_step,
    episode_seed,
    later_copy,
)
from rlrun.envs.boundary import Boundary
from rlrun.envs.env_calls import MOST_BYTES, Command, EnvState, Member
from rlrun.envs.episodes import Tally
from rlrun.envs.games import Game
from rlrun.envs.interface import as_reward
from rlrun.envs.make import boundary_for, make_env
from rlrun.envs.spaces import MASK, Arrays, Spaces, stack
from rlrun.envs.vector_env import all_layers
from rlrun.errors import RunError

_KEEP_THEIR_WORLD = {"gymnasium.envs.box2d.bipedal_walker", "gymnasium.envs.box2d.car_racing"}


class LocalEnvs(Envs):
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
        self.num_envs, self.spaces, self.boundary = num_envs, spaces, Boundary()
        self.envs: list[RecordedEnv] = []
        try:
            while len(self.envs) < num_envs:
                copy = later_copy(first, len(self.envs))
                self.envs.append(RecordedEnv(settings, spaces, max_replay_steps, render_mode, copy))
                self.envs[-1].boundary.is_nested = True
        except Exception as error:
            if len(self.envs) == 1:
                error.add_note("If only one instance of this env can exist at a time, use env.num_envs=1.")
            self.close()
            raise

    def reset(self, seed_keys: Sequence[SeedKey]) -> Arrays:
        with self.boundary:
            observation = stack([env.start(key, 0) for env, key in zip(self.envs, seed_keys, strict=True)])
        check_observation(observation, self.spaces, self._place)
        return observation

    def send(self, actions: NDArray[Any]) -> None:
        self.actions = actions

    def receive(self) -> VecStep:
        with self.boundary:
            result = self._step()
        check_step(result, self.spaces, self._place)
        return result

    def _step(self) -> VecStep:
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
                result.episodes.append(env.episode_so_far())
                if env.seed_key[1] == TRAINING:
                    observation = env.start(env.seed_key, env.episode + 1)
                elif self.spaces.masked:  # Nothing is chosen there, and the env may allow nothing.
                    observation = observation | {MASK: np.ones_like(observation[MASK])}
            observations.append(observation)
        result.observation = stack(observations)
        return result

    def _place(self, index: int, is_next: bool) -> str:
        return self.envs[index].place(is_next)

    def episodes_so_far(self) -> list[Episode]:
        return [env.episode_so_far() for env in self.envs]

    def apply(self, function: Callable[..., Any], *arguments: Any, timeout: float | None = None) -> list[Any]:
        with self.boundary:
            return [function(env, *arguments) for env in self.envs]

    def histories(self) -> list[History]:
        return [env.history() for env in self.envs]

    def restore(self, histories: Sequence[History]) -> list[Arrays | None]:
        with self.boundary:
            return [env.replay(each) for env, each in zip(self.envs, histories, strict=True)]

    def render(self) -> Any:
        with self.boundary, self.envs[0].boundary.aside():
            return self.envs[0].env.render()

    def close(self) -> None:
        with self.boundary:
            while self.envs:
                env = self.envs.pop(0)
                env.boundary.close(env.env)


@dataclass
class _Record:
    """All that went into one episode."""

    state: EnvState  # before its reset
    actions: list[NDArray[Any]] = field(default_factory=list)
    commands: list[tuple[int, int, Command]] = field(default_factory=list)  # steps before each, and its number


class RecordedEnv(Member):
    """Each episode has its own seed, so it can be replayed.

    The episode before the current one is replayed too. That shows whether a new env behaves as a used one does
    through a whole episode, and not just as far as the current one has come.
    """

    def __init__(
        self, settings: EnvSettings, spaces: Spaces, max_replay_steps: int, render_mode: str | None, copy: SeedKey
    ):
        boundary = boundary_for(settings)
        self.env: gym.Env[Any, Any] = boundary.build(partial(make_env, settings, render_mode), copy)
        super().__init__(list(all_layers(self.env)), range(copy[-1], copy[-1] + 1), boundary)
        self.spaces, self.max_replay_steps = spaces, max_replay_steps
        self.game = self.env if isinstance(self.env, Game) else None
        self.keeps_its_world, self.is_new = keeps_its_world(self.env), True
        self.tally, self.record, self.recorded_bytes = Tally(), _Record(None), 0
        self.previous: tuple[_Record, float, int] | None = None  # with its return and its last observation's checksum

    def start(self, seed_key: SeedKey, episode: int) -> Arrays:
        self.seed_key, self.episode = seed_key, episode
        self.tally, self.record, self.recorded_bytes = Tally(), _Record(None), 0
        if episode == 0:
            self.previous = None
        if self.max_replay_steps:
            # A `state_dict` may need what only a reset sets.
            with suppress(Exception) if self.is_new else nullcontext():
                self.record.state = self.state(with_calls=False)
        if self.keeps_its_world:
            renew_world(self.env)
        self.is_new = False
        seed = episode_seed(seed_key, episode)
        with self.boundary:
            self.boundary.seed(seed)
            observation, info = self.env.reset(seed=seed)
        try:
            return self.spaces.encode(observation, info)
        except RunError as error:
            raise RunError(f"{error}, in {self.name_of(episode)}") from error.__cause__

    def step(self, action: NDArray[Any]) -> tuple[Arrays, float, bool, bool, dict[str, Any]]:
        with self.boundary:
            observation, reward, terminated, truncated, info = self.env.step(self.spaces.decode(action))
        try:
            reward, observation = as_reward(reward), self.spaces.encode(observation, info)
        except RunError as error:
            raise RunError(f"{error}, in {self.name_of(self.episode)}") from error.__cause__
        self.tally.add(reward, info)
        if is_recorded := self._is_recorded():
            self.record.actions.append(action)
        if terminated or truncated:
            self.previous = (self.record, self.tally.total_reward, _checksum(observation)) if is_recorded else None
        return observation, reward, terminated, truncated, info

    def episode_so_far(self) -> Episode:
        return (self.game or self.tally).episode()

    def place(self, is_next: bool) -> str:
        has_begun_another = self.episode > 0 and self.tally.length == 0
        return self.name_of(self.episode - 1 if has_begun_another and not is_next else self.episode)

    def name_of(self, episode: int) -> str:
        return f"the episode with seed {episode_seed(self.seed_key, episode)}"

    def carry_out(self, command: Command, number: int | None = None) -> Any:
        count, result = self.count, super().carry_out(command, number)
        if command.is_storable and self.count > count and self._is_recorded():
            if any(earlier.name == command.name for *_, earlier in self.record.commands):
                self.recorded_bytes += len(command.pickled)
            self.record.commands.append((self.tally.length, self.count, command))
        return result

    def load(self, state: EnvState) -> None:
        record, recorded_bytes, self.record = self.record, self.recorded_bytes, _Record(None)
        if state and self.is_new and not all(Command(*command).sets for _, command in state["commands"]):
            with self.boundary:
                self.env.reset(seed=0)  # The methods may count on it.
        super().load(state)
        self.record, self.recorded_bytes = record, recorded_bytes  # What led to a state is no part of an episode.

    def _is_recorded(self) -> bool:
        return self.tally.length <= self.max_replay_steps and self.recorded_bytes <= MOST_BYTES

    def history(self) -> History:
        if self.recorded_bytes > MOST_BYTES:
            return f"callbacks gave an env more than {MOST_BYTES / 1e6:g} MB within one episode"
        if self.tally.length > len(self.record.actions):
            return f"an episode was longer than checkpoint.max_replay_steps={self.max_replay_steps}"
        if self.unstorable:
            return f"a callback gave the env's {min(self.unstorable)} a value that a checkpoint can't hold"
        history = _stored(self.record, self.tally.total_reward)
        history |= {"stream": self.seed_key, "episode": self.episode, "calls": self.all_calls()}
        if self.previous:
            record, total_reward, checksum = self.previous
            history["previous"] = _stored(record, total_reward) | {"checksum": checksum}
        return history

    def replay(self, history: History) -> Arrays | None:
        """The observation that it reaches, or None if anything goes differently."""
        if isinstance(history, str):
            return None
        if previous := history.get("previous"):
            observation = self._replay_episode(history, previous)
            if observation is None or _checksum(observation) != previous["checksum"]:
                return None
        return self._replay_episode(history, history)

    def _replay_episode(self, history: dict[str, Any], stored: dict[str, Any]) -> Arrays | None:
        ends = stored is not history
        if state := stored.get("state"):
            self.load(state | {"calls": history.get("calls", [])})
        observation = self.start(history["stream"], history["episode"] - 1 if ends else history["episode"])
        commands, has_ended = list(reversed(stored.get("commands", []))), False
        for action in [*stored["actions"], None]:
            while commands and commands[-1][0] == self.tally.length:
                _, number, command = commands.pop()
                self.carry_out(Command(*command), number)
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
