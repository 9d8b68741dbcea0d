"""The crawl itself: what the agent sees, what an action does, and the rewards."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlrun.errors import UsageError
from rlrun.tasks.crawl.edge_list import load_graph
from rlrun.tasks.crawl.generated import generate_graph
from rlrun.tasks.crawl.pairs import SHORTEST_DISTANCE, SPLITS, Pairs
from rlrun.tasks.crawl.words import word_features

STEP_LIMIT = 10
LONGEST_DISTANCE = STEP_LIMIT + 1  # The start is expanded for free.
STEP_REWARD = -1.0
SUCCESS_REWARD = 5.0
FAILURE_REWARD = -5.0

Observation = dict[str, Any]


class GraphCrawl(gym.Env[Observation, np.int64]):
    """Expand one discovered page at a time, revealing its links, until the goal is among them.

    Node i of the observed graph is the i-th page discovered, and action i expands it. A node's features are
    `word_width` numbers for its words, then 1 if it has been expanded.
    """

    def __init__(
        self,
        graph: str | os.PathLike[str] | None = None,
        graph_seed: int = 0,
        distance: int | Sequence[int] = (6, 8),
        split: str = "train",
        word_width: int = 128,
    ) -> None:
        _require_integer("graph_seed", graph_seed, least=0)
        _require_integer("word_width", word_width, least=1)
        nearest, farthest = _distance_range(distance)
        if split not in SPLITS:
            raise UsageError(f"env.kwargs.split must be train or test, not {split!r}.")
        self.graph = generate_graph(graph_seed) if graph is None else load_graph(Path(str(graph)).expanduser())
        self._pairs = Pairs(self.graph, nearest, farthest, split)
        self._pairs.require_some("the generated graph" if graph is None else str(graph))
        self._words = word_features(self.graph, word_width)

        most_links_revealed = int(np.sort(self.graph.out_degrees)[-(STEP_LIMIT + 1) :].sum())
        self._most_nodes = min(len(self.graph), 1 + most_links_revealed)
        self.action_space = spaces.Discrete(self._most_nodes)
        self.observation_space = spaces.Dict(
            # Gymnasium allows `edge_links` only beside edge features, so every link has the feature 0.
            graph=spaces.Graph(spaces.Box(-1, 1, (word_width + 1,), np.float32), spaces.Discrete(1)),
            goal=spaces.Box(-1, 1, (word_width + 1,), np.float32),
            time_left=spaces.Box(0, 1, (1,), np.float32),
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        start, self.goal = self._pairs.draw(self.np_random)
        self._fewest_steps = int(self.graph.distances_from(start)[self.goal]) - 1
        self._steps = 0
        self.pages = [start]  # by node
        self._node_of = {start: 0}
        self._expanded: list[int] = []
        self._links = np.empty((0, 2), np.int32)
        self._expand(0)
        return self._observation(), self._info()

    def step(self, action: int | np.int64) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self._steps += 1
        node = int(action)
        if 0 <= node < len(self.pages) and node not in self._expanded:
            self._expand(node)

        reward, info = STEP_REWARD, self._info()
        is_success = self.goal in self._node_of
        # The agent sees the time left, so running out of it is a true ending and not a truncation.
        terminated = is_success or self._steps >= STEP_LIMIT
        if terminated:
            reward += SUCCESS_REWARD + self._fewest_steps - self._steps if is_success else FAILURE_REWARD
            info["is_success"] = is_success
        return self._observation(), reward, terminated, False, info

    def _expand(self, node: int) -> None:
        self._expanded.append(node)
        linked = self.graph.links_of(self.pages[node])
        for page in linked:
            if page not in self._node_of:
                self._node_of[page] = len(self.pages)
                self.pages.append(page)
        new_links = np.array([(node, self._node_of[page]) for page in linked], np.int32).reshape(-1, 2)
        self._links = np.concatenate([self._links, new_links])

    def _observation(self) -> Observation:
        nodes = np.zeros((len(self.pages), self._words.shape[1] + 1), np.float32)
        nodes[:, :-1] = self._words[self.pages]
        nodes[self._expanded, -1] = 1
        return {
            "graph": spaces.GraphInstance(nodes, np.zeros(len(self._links), np.int64), self._links.copy()),
            "goal": np.append(self._words[self.goal], np.float32(0)),
            "time_left": np.array([1 - self._steps / STEP_LIMIT], np.float32),
        }

    def _info(self) -> dict[str, Any]:
        # Never empty: a path leads from the start to the goal, and its first unexpanded page has been discovered.
        mask = np.zeros(self._most_nodes, np.int8)
        mask[: len(self.pages)] = 1
        mask[self._expanded] = 0
        return {"action_mask": mask}


def _is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _require_integer(name: str, value: int, least: int) -> None:
    if not _is_integer(value) or value < least:
        raise UsageError(f"env.kwargs.{name} must be a whole number, {least} or more, not {value!r}.")


def _distance_range(distance: int | Sequence[int]) -> tuple[int, int]:
    ends = list(distance) if isinstance(distance, Sequence) else [distance]
    if len(ends) in (1, 2) and all(map(_is_integer, ends)):
        nearest, farthest = ends[0], ends[-1]
        if SHORTEST_DISTANCE <= nearest <= farthest <= LONGEST_DISTANCE:
            return nearest, farthest
    raise UsageError(
        f"env.kwargs.distance must be a number of links from {SHORTEST_DISTANCE} to {LONGEST_DISTANCE}, "
        f"or a range such as [3,4], not {distance!r}."
    )
