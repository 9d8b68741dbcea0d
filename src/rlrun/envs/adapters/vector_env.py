"""A batch of envs that is one Gymnasium `VectorEnv`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import NDArray

from rlrun.config.schema import EnvSettings
from rlrun.config.secrets import reveal
from rlrun.envs.batch import Episode, Flags, History, SeedKey, VecStep, episode_seed
from rlrun.envs.catalog import identify
from rlrun.envs.env_calls import Command, EnvState, Steering, close_env
from rlrun.envs.episodes import Tallies
from rlrun.envs.make import create
from rlrun.envs.masks import MASK
from rlrun.envs.randomness import EnvRandomness
from rlrun.envs.spaces import Arrays, Spaces
from rlrun.envs.vector import HostVectorEnv, members, row
from rlrun.envs.watchdog import watchdog
from rlrun.errors import RunError, UsageError


def per_env_options(settings: EnvSettings) -> list[str]:
    """The options in use that work on single envs. With any, a vector env is built once for each env."""
    in_use = {
        "workers": settings.workers,
        "wrappers": settings.wrappers,
        "time_limit": settings.time_limit,
        "action_repeat": settings.action_repeat > 1,
        "frame_stack": settings.frame_stack > 1,
        "pixels": settings.pixels,
        "image_size": settings.image_size,
        "grayscale": settings.grayscale,
    }
    return [f"env.{key}" for key, value in in_use.items() if value]


def check_batching(batch: HostVectorEnv, settings: EnvSettings) -> str:
    """For a vector env that was asked for one env. Says how a run will step it."""
    if batch.num_envs > 1:
        _require_size(batch.env, settings.num_envs, settings.id)
    if not (options := " and ".join(per_env_options(settings))):
        return f"Stepping the envs as one vector env, with autoreset mode {batch.mode.name}."
    if settings.vectorized:
        raise UsageError(f"env.vectorized=true doesn't go with {options}, which works on single envs.")
    return f"Building the vector env once for each env, which is slower, because of {options}."


def _require_size(env: VectorEnv[Any, Any, Any], num_envs: int, env_id: str) -> None:
    if env.num_envs != num_envs:
        raise UsageError(
            f"{env_id} makes {env.num_envs} envs, but {num_envs} are needed here.\n"
            f"Let it take an argument num_envs, or use env.num_envs={env.num_envs} in one process."
        )


class NativeEnvs:
    """In next-step autoreset mode, an env that `is_resetting` takes a dummy step, which the collector must drop."""

    def __init__(self, settings: EnvSettings, spaces: Spaces, num_envs: int, first: SeedKey) -> None:
        self.num_envs, self.spaces = num_envs, spaces
        name, self.randomness = identify(settings.id), EnvRandomness(settings)
        with watchdog, self.randomness.building(first):
            env = create(name, reveal(settings.kwargs), vectorized=settings.vectorized, num_envs=num_envs)
        assert isinstance(env, VectorEnv)
        self.randomness.adopt(env)
        self.batch = HostVectorEnv(env)
        self.steerings = [Steering(each) for each in members(env)]
        self.takes_dummy_steps = self.batch.mode == AutoresetMode.NEXT_STEP
        _require_size(env, num_envs, settings.id)

    def reset(self, streams: Sequence[SeedKey]) -> Arrays:
        self.tallies = Tallies(self.num_envs)
        self.is_resetting = np.zeros(self.num_envs, bool)
        seed = episode_seed(streams[0], 0)
        with watchdog, self.randomness.episode(seed):
            return self._encode(*self.batch.reset(seed=seed))

    def send(self, actions: NDArray[Any]) -> None:
        self.actions = actions

    def receive(self) -> VecStep:
        with watchdog, self.randomness:
            return self._step()

    def _step(self) -> VecStep:
        observation, reward, terminated, truncated, info = self.batch.step(self.spaces.decode(self.actions))
        is_real = ~self.is_resetting
        if not self.batch.states_its_mode and (self.is_resetting & (terminated | (reward != 0))).any():
            raise RunError(
                "the vector env has no metadata['autoreset_mode'], which means that the step after an episode's end "
                "only resets, but that step gave a reward or an end. State the mode, such as AutoresetMode.SAME_STEP"
            )
        terminated, truncated = terminated & is_real, truncated & ~terminated & is_real
        reward, ended = np.where(is_real, reward, 0), terminated | truncated
        self.tallies.add(reward, info, is_real & ~ended)  # Where an episode ended, `info` may be the next one's.
        result = VecStep(self._encode(observation, info), reward.astype(np.float32), terminated, truncated)
        for index in np.flatnonzero(ended).tolist():
            final, final_info = self.batch.last_of_episode(observation, info, index, truncated[index])
            encoded = self.spaces.encode(final, {MASK: None, **final_info} if self.spaces.masked else final_info)
            if self.spaces.masked and self.batch.mode != AutoresetMode.SAME_STEP:
                encoded[MASK] = result.observation[MASK][index].copy()
                result.observation[MASK][index] = True  # Nothing is chosen there, and the env may allow nothing.
            result.final_observations.append(encoded)
            tally = self.tallies.of(index)
            tally.add(float(reward[index]), final_info)
            result.episodes.append(tally.episode())
        self.tallies.clear(ended)
        if self.takes_dummy_steps:
            self.is_resetting = ended
        elif self.batch.mode == AutoresetMode.DISABLED and ended.any():
            self._reset_ended(ended, result.observation)
        return result

    def _reset_ended(self, ended: Flags, observation: Arrays) -> None:
        for name, fresh in self._encode(*self.batch.reset_only(ended)).items():
            if name != MASK and not np.array_equal(fresh[~ended], observation[name][~ended]):
                raise RunError(
                    "the vector env doesn't reset by itself, so its reset(options={'reset_mask': ended}) must reset "
                    "only those envs, but the observations of the others changed too"
                )
            observation[name][ended] = fresh[ended]

    def _encode(self, observation: Any, info: dict[str, Any]) -> Arrays:
        spaces = self.spaces
        arrays = spaces.encode_parts(observation, (self.num_envs,))
        if spaces.masked:
            source = spaces.masks.source
            given = (
                {MASK: self.batch.masks()} if source == "method" else observation if source == "observation" else info
            )
            given = {key: given[key] for key in (MASK, f"_{MASK}") if key in given}
            masks = [row(given, index) for index in range(self.num_envs)]
            arrays[MASK] = np.array([spaces.masks.read(mask, mask, spaces.actions) for mask in masks])
        return arrays

    def episodes_so_far(self) -> list[Episode]:
        return [self.tallies.of(index).episode() for index in range(self.num_envs)]

    def histories(self) -> list[History]:
        return ["the state of a vector env can't be saved"] * self.num_envs

    def restore(self, histories: Sequence[History]) -> list[Arrays | None]:
        return [None] * self.num_envs

    def command(self, commands: Sequence[Command]) -> list[Any]:
        """An env that is one object carries out a command once, and each of its envs gives that result."""
        if len(self.steerings) < len(commands) and len({repr(each.arguments) for each in commands}) > 1:
            raise UsageError("this vector env is one object, so run.envs.set_attr takes one value for all its envs.")
        with watchdog, self.randomness:
            results = [steering.carry_out(each) for steering, each in zip(self.steerings, commands, strict=False)]
        return results * (self.num_envs // len(results))

    def states(self) -> list[EnvState]:
        return [steering.state() for steering in self.steerings] + [None] * (self.num_envs - len(self.steerings))

    def load_states(self, states: Sequence[EnvState]) -> None:
        for steering, state in zip(self.steerings, states, strict=False):
            if state is not None:
                steering.load(state)

    def close(self) -> None:
        close_env(self.batch.env)
