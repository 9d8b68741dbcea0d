"""An env that reads a data file, and a rule to beat. docs/tutorial.md takes them to a verdict."""

import gymnasium as gym
import numpy as np

HOLD, BUY, SELL = range(3)
CAPACITY = 3  # MWh. One of them can be bought or sold in an hour.


class Battery(gym.Env):
    """An episode is one day of the file. The return is that day's profit."""

    observation_space = gym.spaces.Dict(
        hour=gym.spaces.Discrete(25),
        charge=gym.spaces.Discrete(CAPACITY + 1),
        price=gym.spaces.Box(-np.inf, np.inf, ()),
    )
    action_space = gym.spaces.Discrete(3)

    def __init__(self, prices: str = "last_year.csv", wear: float = 5.0) -> None:
        self.days = np.loadtxt(prices, np.float32, delimiter=",")
        self.wear = wear  # the cost of each MWh that is sold

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.prices = self.np_random.choice(self.days)  # The seed picks the day, so all runs are tested on the same.
        self.hour, self.charge = 0, 0
        return self.observe(), {}

    def step(self, action):
        bought = int(action == BUY and self.charge < CAPACITY)
        sold = int(action == SELL and self.charge > 0)
        profit = (sold - bought) * float(self.prices[self.hour]) - sold * self.wear
        self.hour, self.charge = self.hour + 1, self.charge + bought - sold
        return self.observe(), profit, self.hour == 24, False, {"sold": sold}

    def observe(self):
        return {"hour": self.hour, "charge": self.charge, "price": np.array(self.prices[self.hour % 24])}


def evening_rule(observation):
    """Charge at midday, and sell in the evening."""
    if 12 <= observation["hour"] <= 14:
        return BUY
    return SELL if 18 <= observation["hour"] <= 20 else HOLD
