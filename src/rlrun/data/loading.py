"""From a recording to the experience that an algorithm learns from. What doesn't fit the spaces is refused by name."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import GraphInstance
from numpy.typing import NDArray

from rlrun.data.formats import ACTIONS, MASKS, NEXT, OBSERVATIONS, Recording
from rlrun.envs.actions import LARGEST_RANGE
from rlrun.envs.graphs import encode_graph
from rlrun.envs.parts import Part, dotted
from rlrun.envs.spaces import MASK, Arrays, Spaces, stack
from rlrun.errors import RunError, UsageError, did_you_mean
from rlrun.experience.dataset import Dataset
from rlrun.nets.actions import samples_of

BLOCK = 2**20  # numbers that are checked at once, so that checking takes next to no memory
ROUNDING = 1e-5  # of a range
GRAPH_ARRAYS = "nodes", "edges", "edge_links", "node_count", "edge_count"


@contextmanager
def naming(path: str) -> Iterator[None]:
    try:
        yield
    except (UsageError, RunError) as error:
        raise UsageError(f"data={path}: {error}") from error


def to_dataset(recording: Recording, spaces: Spaces, with_outcomes: bool) -> Dataset:
    """`with_outcomes`: the rewards and what each step led to are needed too. This uses up the recording's arrays."""
    table = Table(recording.arrays, recording.unknown)
    observation, action = _observations(table, spaces, ""), _action_rows(table, spaces)
    if spaces.masked:
        _refuse_forbidden(action, observation[MASK], spaces)
    has_next = table.has(NEXT + OBSERVATIONS)
    reward = table.take("rewards", (), "float32") if with_outcomes or table.has("rewards") else np.zeros(0, np.float32)
    terminals = table.flags("terminals", is_needed=with_outcomes)
    # Without any of the three, the last step of an episode would seem to lead to the first of the next.
    ends = terminals | table.flags("timeouts", is_needed=with_outcomes and not (has_next or terminals.any()))
    ends[-1] = True

    final = _observations(Table(recording.finals), spaces, "") if with_outcomes and recording.finals else {}
    if has_next and not spaces.has_graphs:
        following = _observations(table, spaces, NEXT, observation.get(MASK))
        for name in (part.name for part in spaces.parts):
            ends[:-1] |= _rows_differ(following[name][:-1], observation[name][1:])  # a gap, or shuffled rows
        final = {name: each[ends] for name, each in following.items()} if with_outcomes else {}
    stops = np.flatnonzero(ends) + 1
    starts, terminated = np.concatenate([[0], stops[:-1]]), terminals[ends]
    if with_outcomes and not final:  # What a cut episode's last step led to is unknown, so that step is left out.
        final, stops = {name: each[ends] for name, each in observation.items()}, stops - ~terminated
        if (starts == stops).all():
            raise UsageError(f"each episode is cut after one step, so it needs {NEXT + OBSERVATIONS}.")
    sample = samples_of(spaces.actions, action)
    return Dataset(observation, sample, reward, starts, stops, terminated, final, recording.digest)


class Table:
    """Arrays with equally many rows, each of which is checked as it is taken."""

    def __init__(self, arrays: Arrays, unknown: list[str] | None = None) -> None:
        self.arrays, self.names, self.unknown = arrays, list(arrays), unknown or []
        lengths = {name: each.shape[0] if each.shape else 0 for name, each in arrays.items()}
        first = next((name for name in lengths if name.startswith(ACTIONS)), next(iter(lengths), ""))
        self.rows = lengths.get(first, 0)
        if other := next((name for name in lengths if lengths[name] != self.rows), None):
            raise UsageError(
                f"{other} has {lengths[other]:,} rows, but {first} has {self.rows:,}. Each needs one a step."
            )
        if first and not self.rows:
            raise UsageError(f"{first} is empty.")

    def has(self, name: str) -> bool:
        return any(f"{each}.".startswith(f"{name}.") for each in self.names)

    def raw(self, name: str) -> NDArray[Any]:
        if name not in self.arrays:
            found = ", ".join(self.names + self.unknown) or "nothing"
            raise UsageError(f"the array {name} is missing.{did_you_mean(name, self.unknown)} It has {found}.")
        if (array := self.arrays[name]).dtype.kind not in "biuf":
            raise UsageError(f"{name} should hold numbers, not {array.dtype}.")
        return array

    def flags(self, name: str, is_needed: bool) -> NDArray[np.bool_]:
        return self.take(name, (), "bool") if is_needed or self.has(name) else np.zeros(self.rows, bool)

    def take(self, name: str, shape: tuple[int, ...], dtype: str, bounds: Any = None) -> NDArray[Any]:
        """`bounds` has the lowest values, then the highest."""
        given, wanted = self.raw(name), (self.rows, *shape)
        if [size for size in given.shape[1:] if size != 1] != [size for size in shape if size != 1]:
            hint = " Give the run the env.* settings that the data were recorded with." * (OBSERVATIONS in name)
            raise UsageError(f"{name} has the shape {given.shape}, and should have {wanted}.{hint}")
        if not isinstance(given, np.ndarray):  # A run's frame stacks were checked as they were collected.
            return given
        given, rows = self.arrays.pop(name).reshape(wanted), max(1, BLOCK // max(1, math.prod(shape)))
        with np.errstate(all="ignore"):
            array = given.astype(dtype, copy=False)
        for start in range(0, self.rows, rows):
            old, new = given[start : start + rows], array[start : start + rows]
            faults = {"which is not finite": ~np.isfinite(old if new.dtype.kind != "f" else new)}
            if bounds is not None:
                slack = ROUNDING * np.where((span := bounds[1] - bounds[0]) < LARGEST_RANGE, span, 0)
                faults["outside its space ({:g} to {:g})"] = (old < bounds[0] - slack) | (old > bounds[1] + slack)
            if new.dtype.kind != "f":
                faults["and should be 0 or 1" if dtype == "bool" else f"which {dtype} can't hold"] = old != new
            for problem, is_faulty in faults.items():
                if is_faulty.any():
                    row, *element = map(int, np.argwhere(is_faulty)[0])
                    limits = [] if bounds is None else [np.broadcast_to(each, shape)[*element] for each in bounds]
                    value = old[row, *element]
                    raise UsageError(f"{name}{[start + row, *element]} is {value!s}, {problem.format(*limits)}.")
        return array


def _observations(table: Table, spaces: Spaces, prefix: str, masks: NDArray[Any] | None = None) -> Arrays:
    """`masks` are those of the steps, of which the next row's serve if the masks that follow them are missing."""
    arrays: Arrays = {}
    if spaces.masked:  # first, as it may be one of the parts too
        own = prefix + dotted(OBSERVATIONS, (MASK,))
        is_in_part = spaces.masks.source == "observation" and not table.has(prefix + MASKS)
        if masks is not None and not is_in_part and not table.has(prefix + MASKS):
            arrays[MASK] = np.ones_like(masks)
            arrays[MASK][:-1] = masks[1:]
        else:
            arrays[MASK] = _masks(table, spaces, own if is_in_part else prefix + MASKS)
    for part in spaces.parts:
        name = prefix + dotted(OBSERVATIONS, part.path)
        if part.kind == "graph":
            arrays |= _graphs(table, name, part)
            continue
        bounds = None
        if part.kind == "categories":
            bounds = np.reshape([part.starts, np.add(part.starts, part.sizes) - 1], (2, *part.shape))
        arrays[part.name] = table.take(name, part.shape, part.dtype, bounds)
    return arrays


def _masks(table: Table, spaces: Spaces, name: str) -> NDArray[np.bool_]:
    """A flag for each value of each choice, or else the masks as the env gives them."""
    try:
        given = table.raw(name)
    except UsageError as error:
        raise UsageError(f"{error}\nThe env has action masks. To do without them, add env.action_masks=false") from None
    if given.shape[1:] == (sum(spaces.actions.sizes),):
        return given[:].astype(bool, copy=False)
    reader = replace(spaces.masks, source="info", is_stacked=spaces.masks.is_stacked and not name.endswith(MASKS))
    try:
        return np.array([reader.read(None, {MASK: given[row]}, spaces.actions) for row in range(table.rows)])
    except RunError as error:
        raise UsageError(f"{name} has the shape {given.shape}: {error}.") from None


def _graphs(table: Table, name: str, part: Part) -> Arrays:
    shapes = {key: table.raw(f"{name}.{key}").shape[1:] for key in GRAPH_ARRAYS}
    columns = [
        table.take(f"{name}.{key}", shapes[key], "float32" if key in GRAPH_ARRAYS[:2] else "int64") for key in shapes
    ]
    graphs = (
        GraphInstance(nodes[:node_count], edges[:edge_count], links[:edge_count])
        for nodes, edges, links, node_count, edge_count in zip(*columns, strict=True)
    )
    return stack([encode_graph(graph, part.name, part.shape, part.sizes, part.starts) for graph in graphs])


def _action_rows(table: Table, spaces: Spaces) -> NDArray[Any]:
    columns = []
    for path, (leaf, _) in spaces.actions.columns.items():
        bounds = np.reshape([leaf.low, leaf.high], (2, *leaf.shape)).astype(float)
        dtype = "float32" if leaf.kind == "Box" else "int64"
        column = table.take(dotted(ACTIONS, path), leaf.shape, dtype, bounds)
        columns.append(column.reshape(table.rows, -1))
    return np.hstack(columns) if len(columns) > 1 else columns[0]


def _refuse_forbidden(action: NDArray[Any], masks: NDArray[np.bool_], spaces: Spaces) -> None:
    offset = 0
    for choice, (size, low) in enumerate(zip(spaces.actions.sizes, spaces.actions.low, strict=False)):
        is_allowed = masks[np.arange(len(masks)), offset + action[:, choice].astype(np.int64) - int(low)]
        if not is_allowed.all():
            raise UsageError(f"{ACTIONS}[{is_allowed.argmin()}] is one that its row of {MASKS} forbids.")
        offset += size


def _rows_differ(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.bool_]:
    pieces = [np.array_split(each, 1 + first.size // BLOCK) for each in (first, second)]
    return np.concatenate([(one != other).any(tuple(range(1, one.ndim))) for one, other in zip(*pieces, strict=True)])
