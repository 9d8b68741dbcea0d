"""Tiny PettingZoo envs whose right results can be worked out by hand."""

import random

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from pettingzoo import AECEnv, ParallelEnv


class Spaced:
    metadata = {"render_modes": []}  # noqa: RUF012

    def observation_space(self, agent):
        return self.observed[agent]

    def action_space(self, agent):
        return self.acted[agent]


class Turns(Spaced, AECEnv):
    def reset(self, seed=None, options=None):
        self.agents, self.time, self.agent_selection = list(self.possible_agents), 0, self.possible_agents[0]
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            return self._was_dead_step(action)
        self._cumulative_rewards[mover] = 0
        rewards, following = self.move(action)
        self.rewards, self.time = dict(zip(self.agents, rewards, strict=True)), self.time + 1
        self.agent_selection, self.terminations = following or mover, dict.fromkeys(self.agents, following is None)
        self._accumulate_rewards()


class Script(Turns):
    """Both observe the time. Move t pays 2^t to a, and ten times that to b."""

    def __init__(self, order="abaab"):
        self.possible_agents, self.order = ["a", "b"], order
        self.observed, self.acted = dict.fromkeys("ab", Box(0, 9, (1,))), dict.fromkeys("ab", Discrete(2))

    def observe(self, agent):
        return np.float32([self.time])

    def move(self, action):
        return (2**self.time, 10 * 2**self.time), self.order[self.time + 1 : self.time + 2] or None


class Nim(Turns):
    """Take one or two of the stones. Whoever takes the last wins, so a winning move leaves a multiple of three."""

    def __init__(self, stones=7):
        self.possible_agents, self.first_stones = ["a", "b"], stones
        space = Dict(observation=Discrete(8), action_mask=Box(0, 1, (2,), np.int8))
        self.observed, self.acted = dict.fromkeys("ab", space), dict.fromkeys("ab", Discrete(2, start=1))

    def reset(self, seed=None, options=None):
        super().reset()
        self.stones = self.first_stones

    def observe(self, agent):
        return {"observation": self.stones, "action_mask": np.int8([self.stones > 0, self.stones > 1])}

    def move(self, action):
        assert action <= self.stones
        self.stones -= action
        if self.stones:
            return (0, 0), "ba"[self.time % 2]
        return ((1, -1), (-1, 1))[self.time % 2], None


def perfect(observation):
    return observation["observation"] % 3 or 1


def by_name(observation, name):
    return perfect(observation) if name == "a" else 1


class Shifts(Spaced, ParallelEnv):
    """`early` works steps 0 and 1, `late` 3 and 4, and `steady` all. A step pays its number. `absent` never comes."""

    def __init__(self, length=6):
        self.shifts = {"early": range(2), "late": range(3, 5), "steady": range(length), "absent": range(0)}
        self.possible_agents = list(self.shifts)
        self.observed, self.acted = (dict.fromkeys(self.shifts, each) for each in (Box(0, 99, (1,)), Discrete(2)))

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["early", "steady"]
        return {agent: np.float32([0]) for agent in self.agents}, {agent: {} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        self.agents = [agent for agent, shift in self.shifts.items() if self.time in shift]
        heard = [*actions, *self.agents]
        return (
            {agent: np.float32([self.time]) for agent in heard},
            {agent: (self.time - 1) * (agent in actions) for agent in heard},
            {agent: agent not in self.agents for agent in heard},
            dict.fromkeys(heard, False),
            {agent: {} for agent in heard},
        )


class Signal(Spaced, ParallelEnv):
    """Only the speaker sees the goal. Each is paid up to 1 for naming it in the second step."""

    def __init__(self, actions="discrete"):
        self.possible_agents = ["speaker", "listener"]
        self.observed = {"speaker": Discrete(2, start=1), "listener": Dict(heard=Box(-1, 1, (1,)), time=Discrete(3))}
        self.acted = {
            "discrete": {"speaker": Discrete(2), "listener": Discrete(3, start=-1)},
            "continuous": {"speaker": Box(0, 1, (1,)), "listener": Box(-1, 1, (2,))},
            "mixed": {"speaker": MultiDiscrete([2, 2]), "listener": Box(-1, 1, (2,))},
        }[actions]

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.goal, self.heard = list(self.possible_agents), 0, random.randrange(2), 0
        return self._observe(), {agent: {} for agent in self.agents}

    def state(self):
        return np.float32([self.goal, self.time, self.heard])

    def step(self, actions):
        assert all(self.acted[agent].contains(action) for agent, action in actions.items())
        said, named = (np.ravel(actions[agent])[0] for agent in self.agents)
        self.time, self.heard = self.time + 1, 2 * said - 1
        is_over, errors = self.time == 2, {"speaker": said - self.goal, "listener": (named + 1) / 2 - self.goal}
        rewards = {agent: is_over * (1 - abs(error)) for agent, error in errors.items()}
        rest = [dict.fromkeys(self.agents, each) for each in (is_over, False, {})]
        self.agents = [] if is_over else self.agents
        return self._observe(), rewards, *rest

    def _observe(self):
        return {"speaker": 1 + self.goal, "listener": {"heard": np.float32([self.heard]), "time": self.time}}


class Recall(Turns):
    """Each is shown a cue of its own on its first turn, and both are paid for each that names it on its second."""

    def __init__(self):
        self.possible_agents = ["a", "b"]
        self.observed, self.acted = dict.fromkeys("ab", Discrete(3)), dict.fromkeys("ab", Discrete(2))

    def reset(self, seed=None, options=None):
        super().reset()
        self.cues = np.random.default_rng(seed).integers(2, size=2)

    def observe(self, agent):
        return self.cues[self.time] if self.time < 2 else 2

    def move(self, action):
        reward = 0.5 * (self.time >= 2 and action == self.cues[self.time % 2])
        return (reward, reward), "baba"[self.time] if self.time < 3 else None


def make_nim():
    return Nim()
