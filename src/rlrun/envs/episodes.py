"""An episode's numbers: its return and length, and the last value and the sum of each number in `info`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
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


def mean_by_name(logs: Sequence[Mapping[str, float]], prefix: str = "") -> dict[str, float]:
    """Each number's mean over the logs that have it."""
    names = dict.fromkeys(name for log in logs for name in log)
    return {prefix + name: fmean(log[name] for log in logs if name in log) for name in names}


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
        return _named(self.last, self.sums) | {"return": self.total_reward, "length": self.length}


def _named(last: Mapping[str, Any], sums: Mapping[str, Any]) -> dict[str, Any]:
    named = {f"info/{name}" if _is_taken(name) else name: number for name, number in last.items()}
    return named | {SUM + name: total for name, total in sums.items()}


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

    def episodes(self, rows: Flags) -> list[Episode]:
        columns = _named(self.last, self.sums) | {"return": self.returns, "length": self.lengths}
        table = zip(*(column[rows].tolist() for column in columns.values()), strict=True)
        episodes = [dict(zip(columns, numbers, strict=True)) for numbers in table]
        for name, column in columns.items():
            for index in np.flatnonzero(np.isnan(column[rows])).tolist():
                del episodes[index][name]
        return episodes

    def clear(self, rows: Flags) -> None:
        self.returns[rows] = self.lengths[rows] = 0
        for column in self.sums.values():
            column[rows] = np.nan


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
