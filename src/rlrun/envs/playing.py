"""Playing an env with fixed seeds and actions, and reducing what it shows and holds to a few numbers."""

import dis
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from numbers import Real
from types import CodeType, FunctionType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from rlrun.config.schema import EnvSettings
from rlrun.envs.actions import LARGEST_RANGE
from rlrun.envs.adapters.local import RecordedEnv
from rlrun.envs.batch import TRAINING
from rlrun.envs.episodes import numbers_in
from rlrun.envs.interface import check_step_result
from rlrun.envs.masks import MASK
from rlrun.envs.probe import Holdings
from rlrun.envs.spaces import Arrays, Spaces

# A reset or a step as numbers: the reward, the kind of end, the images' brightness, then the rest of the observation.
Row = NDArray[np.float64]
REWARD, END, IMAGES, OBSERVATION = range(4)
OBSERVATION_COLUMNS = 32  # Further elements share them.

DEEPEST, WIDEST = 3, 100  # attributes within attributes, and of each object
MOST_NUMBERS = 2_000_000  # that are read of one array, evenly spread

PROBE_STREAM = (0, TRAINING)  # Training's own streams are longer, so it never meets these episodes.


class Player:
    """One copy of an env, stepped as in training. Episode N always has the same seed and the same actions."""

    def __init__(self, settings: EnvSettings, spaces: Spaces, number: int = 0) -> None:
        self.spaces, self.images = spaces, {part.name for part in spaces.parts if part.kind == "image"}
        self.env = RecordedEnv(settings, spaces, 0, None, (*PROBE_STREAM, number))
        self.info_names: set[str] = set()

    def begin(self, episode: int = 0) -> Row:
        self.episode, self.has_ended = episode, False
        self.draws = np.random.RandomState(episode)  # NumPy never changes this generator's numbers.
        self.observation = self.env.start(PROBE_STREAM, episode)
        return self._row(0.0, 0)

    def advance(self) -> Row:
        """A step, or the next episode's reset."""
        if self.has_ended:
            return self.begin(self.episode + 1)
        result = self.env.step(random_action(self.spaces, self.observation, self.draws))
        self.observation, reward, terminated, truncated, info = check_step_result(result)
        self.info_names.update(numbers_in(info))
        self.has_ended = bool(terminated or truncated)
        return self._row(reward, 2 if terminated else int(self.has_ended))

    def _row(self, reward: float, end: int) -> Row:
        images = [array.ravel() for name, array in self.observation.items() if name in self.images]
        others = [array.ravel() for name, array in self.observation.items() if name not in self.images]
        # The logarithmic scale keeps a large element from hiding the others.
        values = np.arcsinh(np.concatenate([[], *others]).astype(np.float32), dtype=np.float64)
        columns = np.arange(len(values)) % OBSERVATION_COLUMNS
        pooled = np.bincount(columns, values * weights(len(values)), OBSERVATION_COLUMNS)
        brightness = sum(float(np.abs(weights(len(each))) @ each) for each in images)
        row = np.concatenate([[reward, end, brightness], pooled])
        return np.where(np.isfinite(row), row, 0)  # Training reports such values.

    def close(self) -> None:
        self.env.boundary.close(self.env.env)


def holdings(env: RecordedEnv) -> Holdings:
    """Those of the env, of its wrappers and of their classes, and the global variables that their methods name."""
    found: Holdings = {}
    for layer in env.layers:
        if not type(layer).__module__.startswith(("gymnasium.", "rlrun.envs.")):
            for name, value in (_shared_variables(type(layer)) | vars(layer)).items():
                if not any(value is each for each in env.layers):
                    found.update(_numbers_in(value, name, DEEPEST))
    return found


def has_lasting_changes(env: RecordedEnv, constants: Holdings) -> bool:
    """Whether a used copy, reset as in the probe, holds other values than a new one did."""
    env.start(PROBE_STREAM, 0)
    return not constants.items() <= holdings(env).items()


def random_action(spaces: Spaces, observation: Arrays, draws: np.random.RandomState) -> NDArray[Any]:
    """Uniform among the allowed choices and within the bounds. A number without bounds stays within 1 of zero."""
    actions = spaces.actions
    low, high = np.array(actions.low, float), np.array(actions.high, float)
    if not actions.is_bounded:
        middle, is_wide = np.clip(0, low, high), high / 2 - low / 2 >= LARGEST_RANGE / 2
        low, high = np.where(is_wide, np.clip([middle - 1, middle + 1], low, high), [low, high])
    shares, is_integer = draws.random_sample(len(low)), np.array(actions.is_integer)
    row = low + np.where(is_integer, np.floor(shares * (high - low + 1)), shares * (high - low))
    if spaces.masked:
        for index, flags in enumerate(np.split(observation[MASK], np.cumsum(actions.sizes[:-1], dtype=int))):
            row[index] = low[index] + np.flatnonzero(flags)[int(shares[index] * flags.sum())]
    return row.astype(np.float32 if actions.kind in ("Box", "Hybrid") else np.int64).reshape(actions.shape)


@lru_cache(maxsize=8)
def weights(count: int) -> NDArray[np.float64]:
    """Fixed and irregular, so that a sum notices any change or reordering. Fewer weights are the first of more."""
    draws = np.random.RandomState(0).uniform(-1, 1, count)
    return draws + np.sign(draws)


def _shared_variables(kind: type) -> dict[str, Any]:
    variables: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        if not base.__module__.startswith(("gymnasium.", "builtins")):
            methods = [each for each in vars(base).values() if isinstance(each, FunctionType)]
            variables |= {name: each.__globals__.get(name) for each in methods for name in _globals_of(each.__code__)}
            variables |= vars(base)
    return variables


@lru_cache(maxsize=1024)
def _globals_of(code: CodeType) -> list[str]:
    return [each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "STORE_GLOBAL")]


def _numbers_in(value: Any, name: str, depth: int) -> Iterator[tuple[str, tuple[int, float, float]]]:
    if callable(value) or isinstance(value, ModuleType | gym.Space) or name.startswith("__"):
        return
    if isinstance(value, Iterator):  # Its position can't be read, so it never equals itself.
        yield name, (1, float("nan"), 0.0)
    elif (array := _as_array(value)) is not None:
        numbers = np.nan_to_num(array.flat[:: array.size // MOST_NUMBERS + 1].astype(np.float64), posinf=0, neginf=0)
        numbers = numbers.clip(-1e100, 1e100)
        yield name, (array.size, float(np.linalg.norm(numbers)), float(numbers @ weights(len(numbers))))
    elif depth:
        members = enumerate(value) if isinstance(value, list | tuple) else ()
        named = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        for key, member in islice(members or (named.items() if isinstance(named, Mapping) else ()), WIDEST):
            if isinstance(key, str | int):
                yield from _numbers_in(member, f"{name}.{key}", depth - 1)


def _as_array(value: Any) -> NDArray[Any] | None:
    """Of a number, an array, a tensor, a table's numeric columns, or a list of numbers or of rows of them."""
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    with suppress(Exception):
        if isinstance(first, Real) or isinstance(value, np.ndarray) or hasattr(type(value), "to_numpy"):
            array = np.asarray(value.select_dtypes("number") if hasattr(value, "select_dtypes") else value)
            return array if array.dtype.kind in "biuf" else None
        if hasattr(type(value), "detach"):
            return np.asarray(value.numpy(force=True))
    return None
