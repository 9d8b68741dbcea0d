"""Gymnasium's graphs as arrays that can be batched by padding.

A graph called `name` is `name.nodes` [node, width], `name.edges` [edge, width], `name.links` [edge, 2], and the
flags `name.is_node` and `name.is_link`, which are false for padding.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, GraphInstance
from numpy.typing import NDArray

from rlrun.errors import RunError, UsageError


def feature_layout(space: Any, name: str) -> tuple[int, int, int]:
    """Of a node's or an edge's space: its width as features, its number of categories or 0, and the first of them."""
    if isinstance(space, Discrete):
        return int(space.n), int(space.n), int(space.start)
    if isinstance(space, Box):
        return math.prod(space.shape), 0, 0
    if space is not None:
        raise UsageError(f"can't encode {name}: a graph's nodes and edges must be Box or Discrete, not {space}.")
    return 0, 0, 0


def encode_graph(
    graph: GraphInstance, name: str, widths: Sequence[int], sizes: Sequence[int], starts: Sequence[int]
) -> dict[str, NDArray[Any]]:
    links = np.array([] if graph.edge_links is None else graph.edge_links, np.int64).reshape(-1, 2)
    count = len(np.asarray(graph.nodes))
    if len(links) and not 0 <= links.min() <= links.max() < count:
        raise RunError(f"{name} has {count} nodes, but its edge_links run from {links.min()} to {links.max()}")
    nodes = _features(graph.nodes, count, widths[0], sizes[0], starts[0], f"{name}.nodes")
    if not count:  # One blank node, so that there is something to pool.
        nodes = np.zeros((1, widths[0]), np.float32)
    return {
        f"{name}.nodes": nodes,
        f"{name}.edges": _features(graph.edges, len(links), widths[1], sizes[1], starts[1], f"{name}.edges"),
        f"{name}.links": links,
        f"{name}.is_node": np.ones(len(nodes), bool),
        f"{name}.is_link": np.ones(len(links), bool),
    }


def padded(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Stack arrays of different shapes, filling with zeros."""
    result = np.zeros((len(arrays), *np.max([array.shape for array in arrays], axis=0)), arrays[0].dtype)
    for slot, array in zip(result, arrays, strict=True):
        slot[tuple(map(slice, array.shape))] = array
    return result


def _features(values: Any, count: int, width: int, categories: int, start: int, name: str) -> NDArray[np.float32]:
    if not (count and width):
        return np.zeros((count, width), np.float32)
    if np.size(values) != count * (1 if categories else width):
        raise RunError(f"{name} has shape {np.shape(values)}, which doesn't fit the env's space")
    if categories:
        return (np.reshape(values, (count, 1)) == np.arange(start, start + categories)).astype(np.float32)
    return np.array(values, np.float32).reshape(count, width)
