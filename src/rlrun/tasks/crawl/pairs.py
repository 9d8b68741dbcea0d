"""The start and goal of an episode, and which pairs are kept out of training."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rlrun.errors import UsageError
from rlrun.tasks.crawl.graph import LinkGraph

SPLITS = ("train", "test")
PAIRS_PER_TEST_PAIR = 5
STARTS_SEARCHED = 1000  # before giving up; searching from every page of a large graph would take hours
SHORTEST_DISTANCE = 2  # A goal one link away is found before the first action.


@dataclass(frozen=True)
class Pairs:
    """The pairs of one split that are `nearest` to `farthest` links apart. There are too many to list."""

    graph: LinkGraph
    nearest: int
    farthest: int
    split: str

    def goals_for(self, start: int) -> NDArray[np.intp]:
        distances = self.graph.distances_from(start)
        goals = np.flatnonzero((distances >= self.nearest) & (distances <= self.farthest))
        return goals[self._is_held_out(start, goals) == (self.split == "test")]

    def draw(self, random: np.random.Generator) -> tuple[int, int]:
        """A start among those that have a goal, then one of its goals. Call `require_some` first."""
        while True:
            start = int(random.integers(len(self.graph)))
            if len(goals := self.goals_for(start)):
                return start, int(random.choice(goals))

    def require_some(self, graph_name: str) -> None:
        starts = np.argsort(self.graph.title_hashes)[:STARTS_SEARCHED]
        longest = 0
        for start in starts.tolist():
            if len(self.goals_for(start)):
                return
            longest = max(longest, int(self.graph.distances_from(start).max()))

        wanted = f"{self.nearest} to {self.farthest}" if self.nearest < self.farthest else self.nearest
        problem = f"{graph_name} has no pages {wanted} links apart"
        if len(starts) < len(self.graph):
            problem += f" (searched from {len(starts):,} of its {len(self.graph):,} pages)"
        if longest < SHORTEST_DISTANCE:
            raise UsageError(f"{problem}.\nThe crawl needs paths of {SHORTEST_DISTANCE} links or more; it has none.")
        if longest >= self.nearest:
            raise UsageError(
                f"{problem} in the {self.split} split: its few such pairs are all in the other one.\n"
                f"Use a larger graph or more distances. It has {SHORTEST_DISTANCE} to {longest}."
            )
        suggestion = f"[{max(SHORTEST_DISTANCE, longest // 2)},{longest}]"
        raise UsageError(f"{problem}.\nThe farthest are {longest} apart: try 'env.kwargs.distance={suggestion}'.")

    def _is_held_out(self, start: int, goals: NDArray[np.intp]) -> NDArray[np.bool_]:
        # The sum puts a pair and its reverse in one split. Scrambling it leaves no pattern that follows either page.
        code = self.graph.title_hashes[goals] + self.graph.title_hashes[start]
        code = (code ^ (code >> 32)) * np.uint64(0x9E3779B97F4A7C15)
        return (code >> 32) % PAIRS_PER_TEST_PAIR == 0
