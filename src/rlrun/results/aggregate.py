"""One ranking across envs, from scores normalised within each env (Agarwal et al., 2021)."""

from collections import defaultdict
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlrun.config import keys
from rlrun.results import statistics
from rlrun.results.groups import Group, varied_keys
from rlrun.runs.console import printable


def aggregate(by_env: dict[str, list[Group]]) -> tuple[list[dict[str, Any]], list[str]]:
    """The figures of the settings that have a score on every env, best first; and the names of the others."""
    contested = {env: groups for env, groups in by_env.items() if len(groups) > 1}
    if len(contested) < 2:
        return [], []
    by_name = _match(contested)
    complete = {name: groups for name, groups in by_name.items() if [each.env for each in groups] == list(contested)}
    if len(complete) < 2:
        return [], list(by_name)
    columns = [_normalised([groups[index] for groups in complete.values()]) for index in range(len(contested))]
    rows = [
        _figures(name, dict(zip(contested, row, strict=True))) for name, *row in zip(complete, *columns, strict=True)
    ]
    return sorted(rows, key=lambda row: -row["mean"]), [name for name in by_name if name not in complete]


def _match(by_env: dict[str, list[Group]]) -> dict[str, list[Group]]:
    """Groups of different envs go together if they differ only in settings that no env varies, as presets do."""
    varied: dict[str, dict[str, None]] = defaultdict(dict)
    for groups in by_env.values():
        for kind, different in varied_keys([group.members[0] for group in groups]).items():
            varied[kind] |= dict.fromkeys(different)
    everything = [group for groups in by_env.values() for group in groups]
    has_presets = any("preset" in group.settings for group in everything)
    by_name = defaultdict(list)
    for group in everything:
        run = group.members[0]
        shown = ["algo.name", *["preset"] * has_presets, *varied[run.kind]]
        by_name[printable(keys.describe({key: run.settings.get(key) for key in shown}))].append(group)
    return by_name


def _normalised(groups: list[Group]) -> list[NDArray[np.float64]]:
    """The scores of one env, scaled so that its worst run has 0 and its best 1."""
    scores = [np.array(group.scores) * (1 if group.criterion.goal == "max" else -1) for group in groups]
    worst, best = min(each.min() for each in scores), max(each.max() for each in scores)
    return [(each - worst) / (best - worst) if best > worst else np.full(len(each), 0.5) for each in scores]


def _figures(name: str, by_env: dict[str, NDArray[np.float64]]) -> dict[str, Any]:
    strata = list(by_env.values())
    low, high = statistics.stratified_interval(strata).tolist() if min(map(len, strata)) > 1 else (None, None)
    return {
        "name": name,
        "runs": sum(map(len, strata)),
        "mean": fmean(scores.mean() for scores in strata),
        "iqm": statistics.interquartile_mean(np.concatenate(strata)),
        "ci_low": low,
        "ci_high": high,
        "by_env": {env: float(scores.mean()) for env, scores in by_env.items()},
    }
