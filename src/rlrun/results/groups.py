"""Runs that differ only in their seeds, and the figures of such a group."""

import json
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import Any

from rlrun.config import keys
from rlrun.evaluation.scores import Criterion
from rlrun.results import statistics
from rlrun.runs.console import printable
from rlrun.runs.folder import RunFolder

SCORING_KEYS = ("eval.sample", "eval.max_steps", "eval.env")  # They change the score, but not what is learned.
TASK_KEYS = ("env.kwargs", "env.wrappers", "env.time_limit", *SCORING_KEYS)


@dataclass
class Run:
    """A stored run."""

    folder: RunFolder
    seed: int
    settings: dict[str, Any]  # flat, without the seed
    summary: dict[str, Any]
    criterion: Criterion  # its own
    score: float | None = None  # by the comparison's criterion

    @property
    def kind(self) -> str:
        return repr([self.settings.get("algo.name"), self.settings.get("preset")])

    @property
    def is_finished(self) -> bool:
        return self.summary["status"] == "finished"


@dataclass
class Group:
    """The runs of one env that differ only in their seeds."""

    env: str
    criterion: Criterion
    settings: dict[str, Any]  # those that set it apart from the env's other groups
    members: list[Run]  # with a score or without, by seed
    runner_up: "Group | None" = None  # the next in the ranking

    @property
    def name(self) -> str:
        return printable(keys.describe(self.settings))

    @property
    def runs(self) -> list[Run]:
        """Those that have a score."""
        return [run for run in self.members if run.score is not None]

    @property
    def scores(self) -> list[float]:
        return [run.score for run in self.members if run.score is not None]

    @property
    def best_run(self) -> Run:
        return min(self.runs, key=lambda run: self.criterion.rank(run.score))

    def figures(self) -> dict[str, Any]:
        scores, runs, beats = self.scores, self.runs, None
        low, high = statistics.bootstrap_interval(scores).tolist() if len(scores) > 1 else (None, None)
        if self.runner_up:
            higher = statistics.probability_of_beating(scores, self.runner_up.scores)
            beats = higher if self.criterion.goal == "max" else 1 - higher
        return {
            "env": self.env,
            "name": self.name,
            "metric": self.criterion.metric,
            "goal": self.criterion.goal,
            "seeds": len(runs),
            "mean": fmean(scores),
            "iqm": statistics.interquartile_mean(scores),
            "ci_low": low,
            "ci_high": high,
            "steps": fmean(run.summary["step"] for run in runs),
            "seconds": fmean(run.summary["seconds"] for run in runs),
            "p_beats_runner_up": beats,
            "runner_up": self.runner_up and self.runner_up.name,
            "settings": json.loads(json.dumps(self.settings), parse_constant=str),  # JSON has no infinity
            "scores": scores,
            "returns": [Criterion().score(run.summary) for run in runs],
            "runs": [str(run.folder.path) for run in runs],
            "best_run": str(self.best_run.folder.path),
        }


def group_runs(env: str, runs: list[Run], criterion: Criterion) -> list[Group]:
    """Best first. Groups without a score come last."""
    different = keys.differing_keys([run.settings for run in runs])
    members: dict[str, list[Run]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.seed):
        members[repr([run.settings.get(key) for key in different])].append(run)

    # Runs without a score must not lengthen the names in the ranking.
    ranked_keys, all_keys = _naming_keys([run for run in runs if run.score is not None]), _naming_keys(runs)
    groups = []
    for each in members.values():
        shown = ranked_keys if any(run.score is not None for run in each) else all_keys
        groups.append(Group(env, criterion, {key: each[0].settings.get(key) for key in shown}, each))
    groups.sort(key=lambda group: criterion.rank(fmean(group.scores) if group.scores else None))
    for group, following in pairwise(group for group in groups if group.scores):
        group.runner_up = following
    return groups


def varied_keys(runs: list[Run]) -> dict[str, list[str]]:
    """For each algorithm and preset, the settings in which its runs differ."""
    kinds: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for run in runs:
        kinds[run.kind].append(run.settings)
    return {kind: keys.differing_keys(settings) for kind, settings in kinds.items()}


def _naming_keys(runs: list[Run]) -> list[str]:
    """Settings that merely follow from the algorithm or the preset would bury the ones that were chosen."""
    chosen = {"algo.name", "preset"}.union(*varied_keys(runs).values())
    different = keys.differing_keys([run.settings for run in runs])
    return [key for key in different if key in chosen or keys.is_under(key, TASK_KEYS)] or ["algo.name"]
