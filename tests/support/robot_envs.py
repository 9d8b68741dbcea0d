"""Stand-ins for robot simulators. Env i pays i + 1 a step, and shows the steps since its episode began."""

from types import SimpleNamespace

import torch


class _Robots:
    max_episode_length, device = 5, "cpu"

    def __init__(self, num_envs, final_obs=False, falls_at=None, nan_at=None, nan_rows=1):
        self.num_envs, self.final_obs, self.falls_at = num_envs, final_obs, falls_at
        self.nan_at, self.nan_rows = nan_at, nan_rows
        self.episode_length_buf, self.common_step_counter = torch.zeros(num_envs, dtype=torch.long), 0
        self.age, self.cfg = torch.zeros(num_envs, 1), SimpleNamespace()

    def _groups(self):
        return {"policy": self.age, "critic": 10 * self.age}  # The first is changed in place.

    def _advance(self, actions):
        assert actions.shape == (self.num_envs, 2)
        self.episode_length_buf += 1
        self.common_step_counter += 1
        self.age += 1
        if self.common_step_counter == self.nan_at:
            self.age[: self.nan_rows] = torch.nan  # until their reset
        self.fell = self.age[:, 0] == (self.falls_at or -1)
        self.timed_out = self.episode_length_buf >= self.max_episode_length
        extras = {"log": {"/speed": 2.0, "Metrics/height": torch.tensor([1.0, 5.0])}}
        if self.final_obs:
            extras["final_obs"] = {name: group.clone() for name, group in self._groups().items()}
        return torch.arange(self.num_envs) + 1.0, extras

    def _reset(self, rows):
        self.age[rows], self.episode_length_buf[rows] = 0, 0


class FourValues(_Robots):
    """rsl_rl's form."""

    num_actions = 2

    def get_observations(self):
        return self._groups()

    def step(self, actions):
        reward, extras = self._advance(actions)
        self._reset(done := self.fell | self.timed_out)
        return self._groups(), reward, done.long(), extras | {"time_outs": self.timed_out}


class FiveValues(_Robots):
    """Isaac Lab's form."""

    single_action_space = SimpleNamespace(shape=(2,), low=-torch.inf, high=torch.inf)

    def reset(self, seed=None):
        self._reset(slice(None))
        return self._groups(), {}

    def step(self, actions):
        reward, extras = self._advance(actions)
        if getattr(self.cfg, "auto_reset", True):
            self._reset(self.fell | self.timed_out)
        return self._groups(), reward, self.fell, self.timed_out, extras


class ResetByRows(FiveValues):
    """mjlab's form."""

    def __init__(self, num_envs, falls_at=None, nan_at=None):
        super().__init__(num_envs, falls_at=falls_at, nan_at=nan_at)
        self.cfg.auto_reset = True

    def reset(self, seed=None, env_ids=None):
        self._reset(slice(None) if env_ids is None else env_ids)
        return self._groups(), {"log": {"Episode/at_reset": 7}}
