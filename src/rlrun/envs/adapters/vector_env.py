"""A Gymnasium vector env as a batch."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from rlrun.config.schema import FEW_ENVS, EnvSettings
from rlrun.envs.batch import (
    DROPPED,
    TRAINING,
    Envs,
    Episode,
    Flags,
    SeedKey,
    VecStep,
    check_observation,
    check_step,
    episode_seed,
)
from rlrun.envs.env_calls import Member
from rlrun.envs.episodes import Tallies
from rlrun.envs.make import boundary_for, make_vector_env
from rlrun.envs.masks import MASK
from rlrun.envs.simulators import Simulator
from rlrun.envs.spaces import Arrays, Spaces, stack
from rlrun.envs.vector_env import NumpyVectorEnv, all_layers, owners_of, require_size, row_of
from rlrun.errors import RunError

log = logging.getLogger(__name__)


class VectorEnvs(Envs):
    """A batch that is one `VectorEnv`. In next-step mode, a row is idle for the step that only resets it.

    For evaluation, it may hold more envs than were asked for.
    """

    def __init__(self, settings: EnvSettings, spaces: Spaces, num_envs: int, first: SeedKey) -> None:
        self.spaces, self.boundary, self.drops_nan = spaces, boundary_for(settings), settings.drop_nan
        env = self.boundary.build(partial(make_vector_env, settings, num_envs), first)
        self.is_training, self.simulator = first[1] == TRAINING, env if isinstance(env, Simulator) else None
        if self.is_training:
            require_size(env, num_envs, settings.id)
        self.num_envs = num_envs = env.num_envs
        self.said: set[str | None] = {None}
        with self.boundary.aside():
            self.batch = NumpyVectorEnv(env)
        self.is_idle = np.zeros(num_envs, bool) if self.batch.mode == AutoresetMode.NEXT_STEP else None
        owners = owners_of(env)
        rows, share = range(first[-1], first[-1] + num_envs), num_envs // len(owners)
        self.members = [
            Member(list(all_layers(each)), rows[index : index + share], self.boundary)
            for index, each in enumerate(owners)
        ]

    def reset(self, seed_keys: Sequence[SeedKey]) -> Arrays:
        self.tallies, self.seed = Tallies(self.num_envs), episode_seed(seed_keys[0], 0)
        if self.is_idle is not None:
            self.is_idle = np.zeros(self.num_envs, bool)
        # The episodes that won't be reported began before the reset, were shortened, or have given NaN.
        self.is_partial, self.is_broken = np.zeros(self.num_envs, bool), np.zeros(self.num_envs, bool)
        with self.boundary:
            self.boundary.seed(self.seed)
            self.observation = self._encode(*self.batch.reset(seed=self.seed))
            if self.simulator and self.is_training:
                self.simulator.stagger(self.seed)
        if self.simulator:
            self.is_partial |= self.simulator.is_under_way
        check_observation(self.observation, self.spaces, self._place)
        return self.observation

    def send(self, actions: NDArray[Any]) -> None:
        self.actions = actions

    def receive(self) -> VecStep:
        with self.boundary:
            result = self._step()
        check_step(result, self.spaces, self._place)
        self.observation = result.observation
        if self.simulator and self.is_training:
            result.log = self.simulator.log
            if self.simulator.bootstrapping not in self.said:
                self.said.add(self.simulator.bootstrapping)
                log.info("%s", self.simulator.bootstrapping)
        return result

    def episodes_so_far(self) -> list[Episode]:
        return self.tallies.episodes(np.ones(self.num_envs, bool))

    def apply(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [function(member, *arguments) for member in self.members]

    def close(self) -> None:
        self.boundary.close(self.batch.env)

    def _place(self, index: int, is_next: bool) -> str:
        way_out = ". To drop such episodes and go on, set env.drop_nan=true"
        is_one_of_many = (self.simulator or self.num_envs > FEW_ENVS) and not (self.drops_nan or self.spaces.masked)
        return f"env {index} of the vector env that was reset with seed {self.seed}{way_out if is_one_of_many else ''}"

    def _step(self) -> VecStep:
        observation, reward, terminated, truncated, info = self.batch.step(self.spaces.decode(self.actions))
        is_real = np.ones(self.num_envs, bool) if self.is_idle is None else ~self.is_idle
        if not self.batch.states_its_mode and (~is_real & (terminated | (reward != 0))).any():
            raise RunError(
                "the vector env has no metadata['autoreset_mode'], which means that the step after an episode's end "
                "only resets, but that step gave a reward or an end. State the mode, such as AutoresetMode.SAME_STEP"
            )
        terminated, truncated = terminated & is_real, truncated & ~terminated & is_real
        reward, ended = np.where(is_real, reward, 0), terminated | truncated
        result = VecStep(self._encode(observation, info), reward.astype(np.float32), terminated, truncated)
        finals = self._final_observations(observation, info, result) if ended.any() else {}
        finals, dropped = self._drop_broken(result, finals, is_real) if self.drops_nan else (finals, 0)
        result.final_observations = [dict(zip(finals, row, strict=True)) for row in zip(*finals.values(), strict=True)]

        self.has_reported = ended & ~self.is_partial
        if ended.any():  # There, `info` may be the next episode's.
            self.tallies.add(reward, self.batch.final_info(info), ended)
            result.episodes = self.tallies.episodes(self.has_reported)
            self.tallies.clear(ended)
            self.is_partial[ended] = self.is_broken[ended] = False
        result.episodes += [DROPPED] * dropped
        self.tallies.add(reward, info, is_real & ~ended)
        if self.is_idle is not None:
            self.is_idle = ended
        elif self.batch.mode == AutoresetMode.DISABLED and ended.any():
            self._reset_ended(ended, result.observation)
        return result

    def _final_observations(self, observation: Any, info: dict[str, Any], result: VecStep) -> Arrays:
        """With a row for each env that ended."""
        ended, spaces = result.terminated | result.truncated, self.spaces
        if self.batch.mode != AutoresetMode.SAME_STEP:
            finals = {name: batch[ended] for name, batch in result.observation.items()}
            if spaces.masked:
                result.observation[MASK][ended] = True  # Nothing is chosen there, and the env may allow nothing.
            return finals
        final = info.get("final_obs", info.get("final_observation", None if result.truncated.any() else observation))
        is_batch = isinstance(final, Mapping) or (isinstance(final, np.ndarray) and final.dtype != object)
        if is_batch and not spaces.masked:
            return {name: batch[ended] for name, batch in spaces.encode_parts(final, (self.num_envs,)).items()}
        indices = np.flatnonzero(ended).tolist()
        rows = [self.batch.last_of_episode(observation, info, index, result.truncated[index]) for index in indices]
        return stack([spaces.encode(each, {MASK: None, **own} if spaces.masked else own) for each, own in rows])

    def _drop_broken(self, result: VecStep, finals: Arrays, is_real: Flags) -> tuple[Arrays, int]:
        """A step that gives NaN becomes one that pays nothing, changes nothing, and is truncated.

        Gives the final observations, and how many episodes are newly dropped. If most envs fail, none is dropped.
        """
        ended, is_unusable = result.terminated | result.truncated, _has_nan(result.observation)
        is_broken = is_unusable | ~np.isfinite(result.reward)
        is_broken[ended] |= _has_nan(finals)
        if not 0 < is_broken.mean() <= 0.5:
            return finals, 0
        is_broken &= is_real
        result.reward[is_broken] = 0
        result.terminated, result.truncated = result.terminated & ~is_broken, result.truncated | is_broken
        for name, before in self.observation.items():
            result.observation[name][is_unusable] = before[is_unusable]
            whole = before.copy()
            whole[ended & ~is_broken] = finals.get(name, before[:0])[~is_broken[ended]]
            finals[name] = whole[ended | is_broken]
        if self.simulator:
            self.simulator.restart(is_broken & ~ended)
        count = int((is_broken & ~self.is_broken).sum())
        self.is_broken |= is_broken
        self.is_partial |= is_broken
        return finals, count

    def _reset_ended(self, ended: Flags, observation: Arrays) -> None:
        options, kept = {"reset_mask": self.batch.for_env(ended.copy())}, ~(ended | self.is_broken)
        for name, fresh in self._encode(*self.batch.reset(options=options)).items():
            if name != MASK and not np.array_equal(fresh[kept], observation[name][kept], equal_nan=True):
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
            if getattr(given.get(MASK), "shape", None) == (self.num_envs, sum(spaces.actions.sizes)):
                arrays[MASK] = given[MASK].astype(bool) | ~np.reshape(given.get(f"_{MASK}", True), (-1, 1))
            else:
                masks = [row_of(given, index) for index in range(self.num_envs)]
                arrays[MASK] = np.array([spaces.masks.read(mask, mask, spaces.actions) for mask in masks])
        return arrays


def _has_nan(batches: Arrays) -> Any:
    """Or an infinity, for each row."""
    return np.any([~np.isfinite(each).all(tuple(range(1, each.ndim))) for each in batches.values()], 0)
