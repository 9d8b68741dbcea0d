"""Two goal-conditioned envs that almost never pay by chance, for hindsight replay.

rlrun -cd examples algo=dqn env=goals:BitFlipping algo.hindsight=true steps=5e4
rlrun -cd examples algo=sac env=goals:PointReach algo.hindsight=true steps=5e4
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from numpy.typing import NDArray

Goal = NDArray[Any]


class GoalTask(gym.Env[dict[str, Goal], Any]):
    """Each step costs 1, until the state is at the goal or the time is up."""

    def __init__(self, space: gym.Space[Goal], tolerance: float, time_limit: int) -> None:
        self.space, self.tolerance, self.time_limit = space, tolerance, time_limit
        self.observation_space = Dict(achieved_goal=space, desired_goal=space)

    def moved(self, action: Any) -> Goal:
        raise NotImplementedError

    def compute_terminated(self, achieved_goal: Goal, desired_goal: Goal, info: Any) -> Any:
        return np.linalg.norm(achieved_goal - desired_goal, axis=-1) <= self.tolerance

    def compute_reward(self, achieved_goal: Goal, desired_goal: Goal, info: Any) -> Any:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, Goal], dict[str, Any]]:
        super().reset(seed=seed)
        self.space.seed(int(self.np_random.integers(2**32)))
        self.state, self.goal, self.time = self.space.sample(), self.space.sample(), 0
        return {"achieved_goal": self.state, "desired_goal": self.goal}, {}

    def step(self, action: Any) -> tuple[dict[str, Goal], float, bool, bool, dict[str, Any]]:
        self.state, self.time = self.moved(action), self.time + 1
        arrived = bool(self.compute_terminated(self.state, self.goal, {}))
        observation = {"achieved_goal": self.state, "desired_goal": self.goal}
        return observation, arrived - 1.0, arrived, self.time >= self.time_limit, {"is_success": arrived}


class BitFlipping(GoalTask):
    """Flip one bit a step until all match the goal's (Andrychowicz et al. 2017)."""

    def __init__(self, bits: int = 12) -> None:
        super().__init__(MultiBinary(bits), tolerance=0, time_limit=bits)
        self.action_space = Discrete(bits)

    def moved(self, action: int) -> Goal:
        return self.state ^ (np.arange(len(self.state)) == action)


class PointReach(GoalTask):
    """Move a point in a cube to within 0.1 of the goal, by at most 0.1 a step along each axis."""

    def __init__(self, dimensions: int = 4) -> None:
        super().__init__(Box(-1, 1, (dimensions,)), tolerance=0.1, time_limit=40)
        self.action_space = Box(-1, 1, (dimensions,))

    def moved(self, action: Goal) -> Goal:
        return np.clip(self.state + 0.1 * action, -1, 1)
