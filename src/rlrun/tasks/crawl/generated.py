"""A small link graph in which, as on the web, pages link to pages on similar topics."""

import functools

import numpy as np

from rlrun.tasks.crawl.graph import LinkGraph

SIDE = 8  # The pages lie on a SIDE x SIDE map of topics.
JITTER = 0.3  # how far a page may stray from its place on the grid, whose spacing is 1
NEAREST_PAGES = 5
LINK_PROBABILITY = 0.9
OPPOSITES = (
    ("ancient", "modern"),
    ("northern", "southern"),
    ("coastal", "inland"),
    ("rural", "urban"),
    ("sacred", "secular"),
    ("royal", "common"),
    ("wild", "tame"),
    ("eastern", "western"),
    ("winter", "summer"),
    ("spoken", "written"),
    ("public", "private"),
    ("wooden", "iron"),
)


@functools.lru_cache(maxsize=4)
def generate_graph(seed: int) -> LinkGraph:
    """Each page links to most of its nearest neighbours on the map.

    Each pair of opposites cuts the map along a line, and a title says on which side of every line its page lies. So
    the nearer two pages are, the more words they share, at any distance.
    """
    random = np.random.default_rng(seed)
    grid = np.indices((SIDE, SIDE)).reshape(2, -1).T - (SIDE - 1) / 2
    places = random.permutation(grid) + random.uniform(-JITTER, JITTER, grid.shape)

    angles = np.linspace(0, np.pi, len(OPPOSITES), endpoint=False)
    offsets = random.permutation(np.linspace(-SIDE / 3, SIDE / 3, len(OPPOSITES)))
    sides = (places @ np.array([np.cos(angles), np.sin(angles)]) > offsets).astype(int)
    titles = [
        " ".join([*(pair[side] for pair, side in zip(OPPOSITES, page_sides, strict=True)), str(page)])
        for page, page_sides in enumerate(sides)
    ]

    gaps = np.linalg.norm(places[:, None] - places[None], axis=-1)
    neighbours = gaps.argsort(axis=1)[:, 1 : NEAREST_PAGES + 1]
    return LinkGraph(
        [
            (titles[page], titles[neighbour])
            for page in range(len(titles))
            for neighbour in neighbours[page]
            if random.random() < LINK_PROBABILITY
        ]
    )
