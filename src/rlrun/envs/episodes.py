"""An episode's numbers: its return and length, and the last value and the sum of each number in `info`."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlrun.envs.batch import Episode, Flags
from rlrun.envs.masks import MASK

SUM = "sum/"
REPEATED_SUMS = "rlrun_sums"  # in `info`: the sums over the steps of a repeated action

# rlrun logs metrics of these names itself, so an env's become `info/NAME`.
_TAKEN = {"return", "length", "episodes", "return_std", "video"}
_NOT_METRICS = {
    *(MASK, REPEATED_SUMS, "rlrun_life_lost"),
    *("final_obs", "final_observation", "final_info"),  # a vector env's
    *("timestep.discount", "timestep.step_type"),  # dm_control's way to say that it has ended
    "episode.t",  # RecordEpisodeStatistics's clock, which would make equal runs differ
}


def numbers_in(info: Mapping[Any, Any], prefix: str = "") -> dict[str, float]:
    """Its finite numbers, nested ones by dotted names. An array, tensor or list of one number counts."""
    numbers: dict[str, float] = {}
    for key, value in info.items():
        if (name := f"{prefix}{key}") in _NOT_METRICS:
            continue
        if not isinstance(value, float | int) and isinstance(value, Mapping):
            numbers |= numbers_in(value, f"{name}.")
        elif math.isfinite(number := _as_number(value)):
            numbers[name] = number
    return numbers


def _as_number(value: Any) -> float:
    """NaN for anything else."""
    if isinstance(value, float | int):
        return float(value)
    if isinstance(value, list | tuple):
        return _as_number(value[0]) if len(value) == 1 else math.nan
    if hasattr(value, "item") and math.prod(getattr(value, "shape", [0])) == 1:
        return _as_number(value.item())
    return math.nan


class Tally:
    """One env's episode so far."""

    def __init__(self) -> None:
        self.total_reward, self.length = 0.0, 0
        self.last: dict[str, float] = {}
        self.sums: dict[str, float] = {}

    def add(self, reward: float, info: Mapping[Any, Any]) -> None:
        self.total_reward += reward
        self.length += 1
        self.last = numbers_in(info) if info else {}
        for name, number in info.get(REPEATED_SUMS, self.last).items():
            self.sums[name] = self.sums.get(name, 0.0) + number

    def episode(self) -> Episode:
        last = {f"info/{name}" if _is_taken(name) else name: number for name, number in self.last.items()}
        sums = {SUM + name: total for name, total in self.sums.items()}
        return last | sums | {"return": self.total_reward, "length": self.length}


def _is_taken(name: str) -> bool:
    return name in _TAKEN or name.startswith(SUM)


class Tallies:
    """The same for all envs of a vector env at once. NaN stands for a number that an env has not given."""

    def __init__(self, num_envs: int) -> None:
        self.returns, self.lengths = np.zeros(num_envs), np.zeros(num_envs, int)
        self.last: dict[str, NDArray[np.float64]] = {}
        self.sums: dict[str, NDArray[np.float64]] = {}

    def add(self, reward: NDArray[Any], info: Mapping[Any, Any], rows: Flags) -> None:
        """A step of the envs in `rows`. `info` has Gymnasium's form: an array for each key."""
        self.returns += np.where(rows, reward, 0)
        self.lengths += rows
        self.last = dict(_columns(info, rows))
        for name, column in self.last.items():
            total = self.sums.get(name, np.nan)
            self.sums[name] = np.where(np.isnan(total), column, np.where(np.isnan(column), total, total + column))

    def of(self, row: int) -> Tally:
        tally = Tally()
        tally.total_reward, tally.length = float(self.returns[row]), int(self.lengths[row])
        tally.last, tally.sums = (
            {name: float(column[row]) for name, column in columns.items() if not math.isnan(column[row])}
            for columns in (self.last, self.sums)
        )
        return tally

    def take(self, row: int) -> Tally:
        """That env then starts from nothing."""
        tally = self.of(row)
        self.returns[row] = self.lengths[row] = 0
        for column in self.sums.values():
            column[row] = np.nan
        return tally


def _columns(info: Mapping[Any, Any], rows: Flags, prefix: str = "") -> Iterator[tuple[str, NDArray[np.float64]]]:
    for key, values in info.items():
        if (name := f"{prefix}{key}") in _NOT_METRICS or is_presence_flag(key, info):
            continue
        given = rows & np.asarray(info.get(f"_{key}", True), bool)
        if isinstance(values, Mapping):
            yield from _columns(values, given, f"{name}.")
        elif isinstance(values, np.ndarray) and values.dtype.kind in "biuf" and values.size > 1:
            if len(values) == values.size == len(rows):
                yield name, np.where(given & np.isfinite(values.ravel()), values.ravel(), np.float64("nan"))
        else:  # an object for each env, or one for all
            is_batch = isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.ndim)
            if is_batch and len(values) == len(rows):
                found = [numbers_in({name: each}) for each in values]
            else:
                found = [numbers_in({name: values})]
            for inner in dict.fromkeys(inner for each in found for inner in each):
                yield inner, np.where(given, [each.get(inner, np.nan) for each in found], np.nan)


def is_presence_flag(key: Any, info: Mapping[Any, Any]) -> bool:
    """In a vector env's info, `_key` says which envs have `key`."""
    return isinstance(key, str) and key.startswith("_") and key[1:] in info
