"""A task that pays too rarely to be found by trial, and a rule whose demonstrations get a learner started."""

import gymnasium as gym
import numpy as np

SPEED, REACH, DOOR = 0.05, 0.06, 0.08  # The last is half the door's height.
MOVES = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])


class Courier(gym.Env):
    """Fetch a parcel from the other room, and bring it to an address in the first. Touching a wall ends the episode.

    The wall between the rooms is at x = 0.5, with a door at y = 0.5. Only the delivery pays.
    """

    observation_space = gym.spaces.Box(-1, 1, (5,))  # the position, the way to the next stop, and whether it carries

    def __init__(self, discrete: bool = False) -> None:
        self.action_space = gym.spaces.Discrete(4) if discrete else gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.address, self.parcel = self.np_random.uniform(0.1, [0.3, 0.9], (3, 2))
        self.parcel[0] += 0.6
        self.carries, self.time = False, 0
        return self.observe(), {}

    def step(self, action):
        self.position = self.position + SPEED * (action if np.ndim(action) else MOVES[action])
        from_middle = abs(self.position - 0.5)
        crashed = from_middle.max() > 0.5 or (from_middle[0] < SPEED and from_middle[1] > DOOR)
        arrived = np.linalg.norm(self.observe()[2:4]) < REACH
        delivered, self.carries, self.time = arrived and self.carries, self.carries or arrived, self.time + 1
        return self.observe(), float(delivered), bool(delivered or crashed), self.time == 150, {"is_success": delivered}

    def observe(self):
        way = (self.address if self.carries else self.parcel) - self.position
        return np.float32([*self.position, *way, self.carries])


def steer(observation):
    """Line up with the door, go through it, and head for the next stop."""
    position, way = observation[:2], observation[2:4]
    forward = -1 if observation[4] else 1
    if (position[0] - 0.5) * forward < 0.08:
        is_lined_up = abs(position[1] - 0.5) < 0.04
        way = np.array([forward * SPEED * is_lined_up, 0.5 - position[1]])
    return np.clip(way / SPEED, -1, 1)


def steer_discretely(observation):
    return np.argmax(MOVES @ steer(observation))
