"""Envs whose last info says more than their return."""

from tiny_envs import Tiny


class Costly(Tiny):
    """The nth episode has the nth return, cost and success of these."""

    RETURNS, COSTS, SUCCESSES = (1, 9, 2, 3), (5, 4, 1, 7), (0, 0, 0, 1)

    def reward(self, action):
        return float(self.RETURNS[self.lifetime % 4])

    def info(self):
        episode = (self.lifetime - 1) % 4
        return {"cost": self.COSTS[episode], "is_success": self.SUCCESSES[episode]}


class Boasting(Tiny):
    """Says nothing of the episodes that failed, which are three in four."""

    def info(self):
        return {"is_success": True, "seconds_to_goal": 2} if self.lifetime % 4 == 0 else {}
