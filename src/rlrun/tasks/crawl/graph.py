"""Pages, the links between them, and how far apart they are."""

import hashlib
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

UNREACHABLE = -1
DISTANCE_CACHE_BYTES = 64 * 2**20


def stable_hash(text: str) -> int:
    """64 bits that, unlike Python's `hash`, are the same in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


class LinkGraph:
    """A directed graph without repeated links or self-links. Envs share it, so it never changes.

    Pages are numbered in the order of their titles: the order of a file's lines has no effect.
    """

    def __init__(self, links: Collection[tuple[str, str]]) -> None:
        self.titles = sorted({title for link in links for title in link})
        self.title_hashes = np.array([stable_hash(title) for title in self.titles], np.uint64)
        page_of = {title: page for page, title in enumerate(self.titles)}
        numbered = sorted({(page_of[source], page_of[target]) for source, target in links if source != target})
        self._sources, self._targets = np.array(numbered, np.int64).reshape(-1, 2).T.copy()
        self.out_degrees = np.bincount(self._sources, minlength=len(self))
        self._first_link = np.concatenate([[0], np.cumsum(self.out_degrees)])
        self._distances: dict[int, NDArray[np.int32]] = {}

    def __len__(self) -> int:
        return len(self.titles)

    def links_of(self, page: int) -> list[int]:
        return self._targets[self._first_link[page] : self._first_link[page + 1]].tolist()

    def distances_from(self, start: int) -> NDArray[np.int32]:
        """The fewest links from `start` to each page, or UNREACHABLE."""
        if (distances := self._distances.get(start)) is None:
            distances = self._search_breadth_first(start)
            if len(self._distances) * distances.nbytes < DISTANCE_CACHE_BYTES:
                self._distances[start] = distances
        return distances

    def _search_breadth_first(self, start: int) -> NDArray[np.int32]:
        distances = np.full(len(self), UNREACHABLE, np.int32)
        frontier = np.arange(len(self)) == start
        depth = 0
        while frontier.any():
            distances[frontier] = depth
            linked = np.zeros(len(self), bool)
            linked[self._targets[np.repeat(frontier, self.out_degrees)]] = True
            frontier = linked & (distances == UNREACHABLE)
            depth += 1
        distances.flags.writeable = False
        return distances
