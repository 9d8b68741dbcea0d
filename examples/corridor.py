"""An env of your own. From this folder: rlrun env=corridor:Corridor-v0 env.kwargs.length=8 steps=2e4"""

import gymnasium as gym
import numpy as np


class Corridor(gym.Env):
    """Walk right to the last cell. Each step costs 1."""

    def __init__(self, length: int = 5) -> None:
        self.length = length
        self.observation_space = gym.spaces.Box(0, 1, (1,))
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        # Draw any randomness from self.np_random, which this seeds. That is what makes a resume exact.
        super().reset(seed=seed)
        self.cell = 0
        return self._observation(), {}

    def step(self, action):
        self.cell = max(0, self.cell + (1 if action == 1 else -1))
        has_arrived = self.cell == self.length
        return self._observation(), -1.0, has_arrived, False, {"is_success": has_arrived}

    def _observation(self) -> np.ndarray:
        return np.array([self.cell / self.length], np.float32)


gym.register("Corridor-v0", entry_point=Corridor, max_episode_steps=50)
