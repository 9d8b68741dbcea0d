"""Atari games in ale-py's threaded vector env."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from ale_py import AtariVectorEnv
from numpy.typing import NDArray

from rlrun.config.schema import EnvSettings
from rlrun.envs.atari import emulator_arguments, fire_index, frame_limit
from rlrun.envs.batch import Envs, Episode, History, SeedKey, VecStep, episode_seed
from rlrun.envs.make import with_own_metadata
from rlrun.envs.spaces import Arrays

log = logging.getLogger(__name__)

STEPS_BETWEEN_SEEDS = 10_000  # A seed reloads the ROM, which takes as long as some 220 steps.


class AtariEnvs(Envs):
    """ale-py's vector env. Its state can't be saved, so a resume replays each env from its last seed.

    To keep that short, an env gets a new seed with its first new game after `STEPS_BETWEEN_SEEDS` steps.
    """

    def __init__(self, settings: EnvSettings, num_envs: int, threads: int, max_replay_steps: int = 0) -> None:
        arguments = emulator_arguments(settings)
        self.num_envs, self.settings, self.max_replay_steps = num_envs, settings, max_replay_steps
        make = partial(
            AtariVectorEnv,
            arguments["game"],
            num_envs,
            num_threads=min(threads, num_envs),
            autoreset_mode=gym.vector.AutoresetMode.SAME_STEP,
            repeat_action_probability=arguments["repeat_action_probability"],
            full_action_space=arguments["full_action_space"],
            max_num_frames_per_episode=frame_limit(settings),
            img_height=settings.image_size or 210,
            img_width=settings.image_size or 160,
            grayscale=settings.grayscale,
            stack_num=settings.frame_stack,
            frameskip=settings.action_repeat,
            maxpool=settings.action_repeat > 1,
            noop_max=settings.noop_max,
            life_loss_info=settings.life_loss_is_terminal,
            reward_clipping=False,
        )
        self.env = with_own_metadata(make)
        self.fire = fire_index(self.env.ale.get_action_set())

    def reset(self, seed_keys: Sequence[SeedKey]) -> Arrays:
        self.seed_keys, self.seeds_used = list(seed_keys), np.zeros(self.num_envs, int)
        self.actions = [bytearray() for _ in seed_keys]  # since each env's last seed
        frames, self.info = self.env.reset(seed=np.array([episode_seed(key, 0) for key in seed_keys]))
        self.scores, self.lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, int)
        self.life_lost = np.zeros(self.num_envs, bool)
        return self._observation(frames)

    def send(self, actions: NDArray[Any]) -> None:
        self.env.send(actions if self.fire is None else np.where(self.life_lost, self.fire, actions))
        for recorded, action in zip(self.actions, actions.tolist(), strict=True):
            recorded.append(action)

    def receive(self) -> VecStep:
        frames, reward, terminated, truncated, info = self.env.recv()
        # `terminated` is also true at a lost life. A new game shows in its frame count, which starts again.
        frames_played = info["frame_number"] - self.info["frame_number"]
        game_over = info["episode_frame_number"] != self.info["episode_frame_number"] + frames_played
        game_over = (game_over | truncated) & (terminated | truncated)
        self.life_lost = (info["lives"] < self.info["lives"]) & ~game_over
        self.info = info
        self.scores += reward
        self.lengths += 1
        result = VecStep(self._observation(frames), reward.astype(np.float32), terminated, truncated & ~terminated)
        for index in np.flatnonzero(terminated | truncated):
            # At a lost life `final_obs` is a step old, and the game simply goes on.
            last = self._observation(info["final_obs"] if game_over[index] else frames)
            result.final_observations.append({name: batch[index] for name, batch in last.items()})
            if game_over[index]:
                result.episodes.append(self.episodes_so_far()[index])
        self.scores[game_over] = self.lengths[game_over] = 0
        if game_over.any() and (due := game_over & [len(each) >= STEPS_BETWEEN_SEEDS for each in self.actions]).any():
            result.observation = self._seed(due, self.seeds_used + 1)
        return result

    def episodes_so_far(self) -> list[Episode]:
        games = zip(self.scores.tolist(), self.lengths.tolist(), strict=True)
        return [{"return": score, "length": length} for score, length in games]

    def histories(self) -> list[History]:
        if self.lengths.max() > self.max_replay_steps:
            return [f"a game was longer than checkpoint.max_replay_steps={self.max_replay_steps}"] * self.num_envs
        return [
            {"stream": key, "seed": int(seed), "actions": np.array(actions, np.uint8), "return": float(score)}
            for key, seed, actions, score in zip(
                self.seed_keys, self.seeds_used, self.actions, self.scores, strict=True
            )
        ]

    def restore(self, histories: Sequence[Any]) -> list[Arrays | None]:
        """The envs can only step together. So each idles until its own actions would end with the others'."""
        lengths = np.array([len(each["actions"]) for each in histories])
        longest, seeds = lengths.max(), np.array([each["seed"] for each in histories])
        actions = np.stack([np.pad(each["actions"], (longest - len(each["actions"]), 0)) for each in histories], 1)
        if longest * self.num_envs > STEPS_BETWEEN_SEEDS:
            log.info("Replaying %s steps in each of %d emulators...", f"{longest:,}", self.num_envs)
        observation = self.reset([each["stream"] for each in histories])
        for steps_left in range(longest, -1, -1):
            if (begins := (lengths == steps_left) & ((seeds > 0) | (steps_left < longest))).any():
                observation = self._seed(begins, seeds)
            if steps_left:
                self.send(actions[-steps_left].astype(np.int64))
                observation = self.receive().observation
        return [
            {name: batch[index] for name, batch in observation.items()}
            if self.scores[index] == each["return"]
            else None
            for index, each in enumerate(histories)
        ]

    def close(self) -> None:
        self.env.close()

    def _seed(self, chosen: NDArray[np.bool_], numbers: NDArray[np.int64]) -> Arrays:
        """Start a game in the chosen envs, each from that seed of its key. Gives the observations of all."""
        indices = np.flatnonzero(chosen)
        seeds = np.array([episode_seed(self.seed_keys[index], int(numbers[index])) for index in indices])
        frames, self.info = self.env.reset(seed=seeds, options={"reset_mask": chosen})
        self.seeds_used[chosen] = numbers[chosen]
        self.scores[chosen] = self.lengths[chosen] = self.life_lost[chosen] = 0
        for index in indices:
            self.actions[index].clear()
        return self._observation(frames)

    def _observation(self, frames: NDArray[np.uint8]) -> Arrays:
        return {"observation": frames if self.settings.frame_stack > 1 else frames[:, 0]}
