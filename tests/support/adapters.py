"""What lets every algorithm run on the same tiny envs, and quickly."""

import multiprocessing
import pickle
from functools import cache

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, Graph, GraphInstance

from rlrun.compose.library import Library
from rlrun.compose.plan import Sources, compose
from rlrun.config.keys import flatten
from rlrun.errors import RunError
from rlrun.parallel.remote import RolloutWorker
from rlrun.runs import randomness

QUICK = {
    "learning_starts": 32,
    "replay_size": 200,
    "updates_per_step": 0.125,
    "warmup_updates": 0,
    "net.hidden": "[32,32]",
    "net.image_features": 32,
    "modular.hidden": "[32]",
}
BODY = "algo.body=[{name:root,observations:[0],action:0}%s]"


@cache
def defaults_of(algo):
    return flatten(compose({"algo": algo, "env": "FrozenLake"}, Sources()).settings.algo.to_dict())


def if_it_has(algo, **wanted):
    """Overrides for those of the settings that the algorithm has."""
    return [f"algo.{key}={value}" for key, value in wanted.items() if key in defaults_of(algo)]


def is_off_policy(algo):
    return "replay_size" in defaults_of(algo)


def is_continuous(algo):
    return "actor_every" in defaults_of(algo)


def imagines(algo):
    return "horizon" in defaults_of(algo)


def reads_graphs(algo):
    return "net.graph.units" in defaults_of(algo)


def adapted(algo, env):
    """The overrides that fit a built-in algorithm to a tiny env. PPO runs as it comes."""
    if algo == "ppo" or algo not in Library().options("algo"):
        return []
    defaults, overrides = defaults_of(algo), if_it_has(algo, **QUICK)
    overrides += [f"algo.{key}=32" for key in ("net.lstm", "net.branches", "net.graph.units") if defaults.get(key)]
    if imagines(algo):
        overrides += ["algo.batch_size=8", "algo.sequence_length=4", "algo.horizon=2", "algo.imagined_share=1"]
        overrides += ["algo.updates_per_step=0.0625", "algo.net.hidden=[32]", "algo.net.gru=32", "algo.net.latent=4"]
    elif is_off_policy(algo):
        overrides.append("algo.batch_size=32")
    if defaults["workers"]:
        overrides.append("algo.workers=1")  # With more, a run depends on timing. See parallel/.
    if "body" in defaults:
        overrides.append(BODY % (",{name:tip,parent:root,action:1}" if env == "Offside" else ""))
    if is_continuous(algo):
        overrides.append("env.wrappers=[adapters.ContinuousActions]")
    if reads_graphs(algo):
        overrides.append("env.wrappers=[adapters.AsGraph]")
    return overrides


class ContinuousActions(gym.ActionWrapper):
    """Cuts a Box into a bin for each of a Discrete's values, and leaves other spaces as they are."""

    def __init__(self, env):
        super().__init__(env)
        if isinstance(env.action_space, Discrete):
            self.action_space = Box(0, 1, (1,))

    def action(self, action):
        space = self.env.action_space
        return space.start + min(int(action[0] * space.n), space.n - 1) if isinstance(space, Discrete) else action


class AsGraph(gym.ObservationWrapper):
    """A vector becomes the nodes of a chain, whose length changes with each step. All else goes beside a graph."""

    def __init__(self, env):
        super().__init__(env)
        space = env.observation_space
        self.is_vector = isinstance(space, Box) and len(space.shape) == 1
        graph = Graph(space if self.is_vector else Box(0, 1, (2,)), Discrete(1))
        self.observation_space = graph if self.is_vector else Dict(graph=graph, rest=space)

    def reset(self, **arguments):
        self.steps = 0
        return super().reset(**arguments)

    def observation(self, observation):
        count, self.steps = 1 + self.steps % 3, self.steps + 1
        links = np.array([[node, node + 1] for node in range(count - 1)], int).reshape(-1, 2)
        nodes = np.tile(observation if self.is_vector else np.ones(2, np.float32), (count, 1))
        graph = GraphInstance(nodes, np.zeros(count - 1, int), links)
        return graph if self.is_vector else {"graph": graph, "rest": observation}


class ChildInThisProcess:
    """Stands in for a worker's process, which takes seconds to start. Like one, it has its own generators."""

    def __init__(self, what, build, *arguments):
        self.pipe, self.bell = multiprocessing.Pipe()
        self.build, self.served = lambda: build(*arguments), None
        self.random = randomness.get_state(torch.device("cpu"))

    def ask(self, message):
        cpu = torch.device("cpu")
        with randomness.isolated(0, cpu):
            randomness.set_state(self.random, cpu)
            self.served = self.served or self.build()
            try:
                self.result = pickle.loads(pickle.dumps(getattr(self.served, message[0])(*message[1:])))
            except RunError as error:
                self.result = error
            self.random = randomness.get_state(cpu)
        self.bell.send(None)

    def answer(self, timeout=None):
        self.pipe.recv()
        if isinstance(self.result, RunError):
            raise self.result
        return self.result

    def close(self):
        self.served.close()


class WorkersInThisProcess:
    """Stands in for Ray. `deaths` lists the requests, counted from 1, whose rollout_workers die."""

    deaths = ()

    def __init__(self, settings):
        self.children, self.asked, self.requests = {}, [], 0

    def start(self, number, payload):
        self.children[number] = ChildInThisProcess("a worker", RolloutWorker, payload)

    def ask(self, numbers, *request):
        self.asked += [(number, request) for number in numbers]

    def answers(self, seconds):
        number, request = self.asked.pop()  # the last first, as nothing may depend on the order
        self.requests += 1
        self.children[number].ask(request)
        answer = self.children[number].answer()
        yield number, None if self.requests in self.deaths else answer

    def close(self):
        pass
