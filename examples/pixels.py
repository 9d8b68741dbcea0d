"""Two small tasks that are seen only as images, and that are cheap to draw.

rlrun -cd examples env=pixels:Rooms steps=6e4
rlrun -cd examples env=pixels:Catch steps=4e4
"""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

ROOMS = """\
#############
#.....#.....#
#.....#.....#
#...........#
#.....#.....#
#.....#.....#
##.####.....#
#.....###.###
#.....#.....#
#.....#.....#
#...........#
#.....#.....#
#############"""


def enlarged(cells, zoom):
    return (255 * cells).astype(np.uint8).repeat(zoom, 0).repeat(zoom, 1)


class Rooms(gym.Env):
    """Walk from one corner of four rooms to the far one. Only arriving pays, and a random walk hardly ever does."""

    observation_space, action_space = Box(0, 255, (26, 26, 1), np.uint8), Discrete(4)
    is_wall = np.array([[cell == "#" for cell in row] for row in ROOMS.splitlines()])
    moves, goal, time_limit = ((-1, 0), (1, 0), (0, -1), (0, 1)), (11, 11), 50

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = tuple(self.np_random.integers(1, 4, 2)), 0
        return self.draw(), {}

    def step(self, action):
        ahead = tuple(np.add(self.place, self.moves[action]))
        self.place, self.steps = self.place if self.is_wall[ahead] else ahead, self.steps + 1
        has_arrived = self.place == self.goal
        return self.draw(), float(has_arrived), has_arrived, self.steps >= self.time_limit, {}

    def draw(self):
        cells = 0.4 * self.is_wall
        cells[self.place] = 1
        return enlarged(cells, 2)[..., None]


class Catch(gym.Env):
    """Move a bat under each of five balls, which fall at a slant and bounce off the sides. A catch pays 1."""

    observation_space, action_space = Box(0, 255, (36, 36, 1), np.uint8), Discrete(3)
    side, balls = 12, 5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bat, self.fallen = self.side // 2, 0
        self.serve()
        return self.draw(), {}

    def serve(self):
        self.row, self.slant = 1, self.np_random.integers(-1, 2)
        self.column = self.np_random.integers(1, self.side - 1)

    def step(self, action):
        self.bat = min(max(self.bat + action - 1, 0), self.side - 1)
        if not 0 <= self.column + self.slant < self.side:
            self.slant = -self.slant
        self.row, self.column = self.row + 1, self.column + self.slant
        is_caught = (self.row, self.column) == (self.side - 1, self.bat)
        if self.row == self.side - 1:
            self.fallen += 1
            self.serve()
        return self.draw(), float(is_caught), self.fallen == self.balls, False, {}

    def draw(self):
        cells = np.zeros((self.side, self.side))
        cells[self.row - 1, self.column - self.slant] = 0.5  # The trail shows the ball's direction.
        cells[self.row, self.column] = cells[-1, self.bat] = 1
        return enlarged(cells, 3)[..., None]
