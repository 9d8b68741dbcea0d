"""A graph env that only message passing can solve: rlrun algo=ppo_gnn env=maze:GraphMaze"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

NODES, DISTANCE = 24, 3


class GraphMaze(gym.Env):
    """Walk to a goal three links away, in three moves. Each episode has a new random tree.

    A node's two features say whether the agent is there, and whether it is the goal. Action i moves to node i.
    """

    observation_space = spaces.Graph(spaces.Box(0, 1, (2,)), spaces.Discrete(1))
    action_space = spaces.Discrete(NODES)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        goals = []
        while not len(goals):
            order = self.np_random.permutation(NODES)
            parents = order[self.np_random.integers(np.arange(1, NODES))]
            self.is_linked = np.zeros((NODES, NODES), bool)
            self.is_linked[order[1:], parents] = self.is_linked[parents, order[1:]] = True
            self.place, self.moves = self.np_random.integers(NODES), 0
            goals = np.flatnonzero(self.within(DISTANCE) & ~self.within(DISTANCE - 1))
        self.goal = self.np_random.choice(goals)
        return self.observe()

    def step(self, action):
        self.place, self.moves = action, self.moves + 1
        observation, info = self.observe()
        is_success = bool(self.place == self.goal)
        return observation, float(is_success), self.moves == DISTANCE, False, info | {"is_success": is_success}

    def within(self, links):
        return np.linalg.matrix_power(self.is_linked | np.eye(NODES, dtype=bool), links)[self.place]

    def observe(self):
        nodes = (np.arange(NODES)[:, None] == [self.place, self.goal]).astype(np.float32)
        links = np.argwhere(self.is_linked)
        graph = spaces.GraphInstance(nodes, np.zeros(len(links), np.int64), links)
        return graph, {"action_mask": self.is_linked[self.place].astype(np.int8)}
