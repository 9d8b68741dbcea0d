"""A trained policy, loaded from its run."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import torch

from rlrun.algos.contract import make_policy
from rlrun.compose.stored import load_settings
from rlrun.config.schema import Settings
from rlrun.envs import factories
from rlrun.envs.atari import LIFE_LOST
from rlrun.envs.make import make_env
from rlrun.envs.spaces import Spaces, stack
from rlrun.nets.policy import Policy, load_weights, to_tensors
from rlrun.runs import randomness
from rlrun.runs.checkpoints import Checkpoints
from rlrun.runs.folder import RunFolder


class SavedPolicy:
    """A run's policy on the CPU, with the settings and spaces that it was made for."""

    def __init__(self, run: str | Path, which: str | int = "last", assignments: dict[str, Any] | None = None) -> None:
        self.folder = RunFolder.open(run)
        code_folders = self.folder.summary().get("code_folders", [])
        self.stored, self.settings = load_settings(self.folder.config_file, code_folders, assignments)
        checkpoint = Checkpoints(self.folder.checkpoints).choose(which)
        self.step: int = checkpoint["step"]
        self.spaces = Spaces.from_dict(checkpoint["spaces"])
        with randomness.isolated(0, torch.device("cpu")):  # Loading must not disturb the caller's generators.
            self.policy: Policy = make_policy(self.stored.algo, self.spaces)
        load_weights(self.policy, checkpoint["policy"], str(run))
        self.policy.eval().requires_grad_(False)


class Agent:
    """What `rlrun.load` returns."""

    def __init__(self, saved: SavedPolicy) -> None:
        self._settings: Settings = saved.settings
        self._spaces, self._policy = saved.spaces, saved.policy
        self._factory = factories.factory_of(saved.folder.path)
        self.reset()

    def make_env(self, render_mode: str | None = None) -> gym.Env[Any, Any]:
        """One env as the run had it, with its wrappers and preprocessing."""
        with factories.providing(self._settings.env.id, self._factory):
            return make_env(self._settings.env, render_mode)

    def reset(self) -> None:
        """Forget the past. Call it at the start of each episode."""
        self._state = self._policy.initial_state(1)
        self._episode_start = torch.ones(1, dtype=torch.bool)

    def act(self, observation: Any, info: dict[str, Any] | None = None, sample: bool = False) -> Any:
        """The most likely action; with `sample`, one drawn as in training, from torch's global generator.

        `info` may hold an action mask, or tell of a life lost on Atari.
        """
        if info and info.get(LIFE_LOST):
            self.reset()
        batch = to_tensors(stack([self._spaces.encode(observation, info or {})]), self._policy.device)
        action, _, self._state = self._policy(batch, self._state, self._episode_start, explore=sample)
        self._episode_start = torch.zeros(1, dtype=torch.bool)
        return self._spaces.decode(action.numpy()[0])
