"""A run's logged values as curves, thinned to what a figure can show."""

import logging
import math
from array import array
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlrun.errors import UsageError
from rlrun.runs.rows import read_rows

log = logging.getLogger(__name__)

MOST_POINTS = 240


class Series(NamedTuple):
    """One key of one run. Its fields are named after the keys of a row."""

    step: NDArray[np.float64]
    seconds: NDArray[np.float64]
    value: NDArray[np.float64]


def matches(key: str, pattern: str) -> bool:
    return key == pattern or fnmatchcase(key, pattern)


def read_series(path: Path, patterns: Sequence[str]) -> dict[str, Series]:
    """The keys that match a pattern such as `loss/*`. Until they are thinned, a value takes 16 bytes."""
    is_wanted = cache(lambda key: any(matches(key, pattern) for pattern in patterns))
    clock = array("d")  # each row's step and seconds
    columns: dict[str, array[float]] = defaultdict(lambda: array("d"))  # each value's row number, and the value
    try:
        for number, row in enumerate(read_rows(path)):
            clock.extend((row["step"], row.get("seconds") or 0))
            for key, value in row.items():
                if is_wanted(key) and isinstance(value, int | float) and math.isfinite(value):
                    columns[key].extend((number, value))
    except UsageError as error:
        log.warning("%s Its curves end there.", error)
    steps, seconds = np.frombuffer(clock).reshape(-1, 2).T
    found = {}
    for key, column in columns.items():
        numbers, values = np.frombuffer(column).reshape(-1, 2).T
        rows = numbers.astype(int)
        found[key] = Series(*map(_thinned, (steps[rows], seconds[rows], values)))
    return found


def _thinned(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Means of consecutive values, as picking some would show a loss's noise and miss its spikes."""
    starts = np.linspace(0, len(values), min(len(values), MOST_POINTS), endpoint=False).astype(int)
    return np.add.reduceat(values, starts) / np.diff(starts, append=len(values))
