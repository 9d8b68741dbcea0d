"""Grouping runs by their settings, and ranking the groups of each env. Nothing here loads torch."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

from rlrun.compose.migration import migrate
from rlrun.config import keys
from rlrun.errors import UsageError
from rlrun.results import statistics
from rlrun.runs.folder import SWEEP_FILE, RunFolder
from rlrun.runs.sweep_folder import Sweep

ENOUGH_SEEDS = 5
SCORING_KEYS = ("eval.sample", "eval.max_steps")  # They don't change what is learned, but do change the score.
TASK_KEYS = ("env.kwargs", "env.wrappers", "env.time_limit", *SCORING_KEYS)


@dataclass(frozen=True)
class Run:
    """A stored run that has a score."""

    folder: RunFolder
    seed: int
    settings: dict[str, Any]  # flat, without the seed
    summary: dict[str, Any]


@dataclass
class Group:
    """The runs of one env that differ only in their seeds."""

    env: str
    settings: dict[str, Any]  # those that set it apart from the env's other groups
    runs: list[Run]
    runner_up: "Group | None" = None  # the next in the ranking

    @property
    def name(self) -> str:
        return keys.describe(self.settings)

    @property
    def returns(self) -> list[float]:
        return [run.summary["eval_return"] for run in self.runs]

    def figures(self) -> dict[str, Any]:
        low, high = statistics.bootstrap_interval(self.returns).tolist() if len(self.runs) > 1 else (None, None)
        beats = self.runner_up and statistics.probability_of_beating(self.returns, self.runner_up.returns)
        return {
            "env": self.env,
            "name": self.name,
            "seeds": len(self.runs),
            "mean": fmean(self.returns),
            "iqm": statistics.interquartile_mean(self.returns),
            "ci_low": low,
            "ci_high": high,
            "steps": fmean(run.summary["step"] for run in self.runs),
            "seconds": fmean(run.summary["seconds"] for run in self.runs),
            "p_beats_runner_up": beats,
            "runner_up": self.runner_up and self.runner_up.name,
            "settings": json.loads(json.dumps(self.settings), parse_constant=str),  # JSON has no infinity
            "returns": self.returns,
            "runs": [str(run.folder.path) for run in self.runs],
        }


@dataclass
class Comparison:
    """Ranked groups, with the runs that were left out and the warnings."""

    by_env: dict[str, list[Group]] = field(default_factory=dict)  # best first
    unscored: list[dict[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def leave_unscored(self, path: Path, status: str, reason: str | None) -> None:
        self.unscored.append({"run": str(path), "status": status, "reason": reason or ""})

    def to_dict(self) -> dict[str, Any]:
        groups = [group.figures() for groups in self.by_env.values() for group in groups]
        return {"groups": groups, "unscored": self.unscored, "warnings": self.warnings}


def compare(folders: list[Path]) -> Comparison:
    comparison = Comparison()
    found: dict[Path, Path] = {}
    for folder in folders:
        if not folder.is_dir():
            raise UsageError(f"{folder} is not a folder.")
        unscored = len(comparison.unscored)
        paths = {path.resolve(): path for path in _find_runs(folder, comparison)}
        if not paths and unscored == len(comparison.unscored):
            raise UsageError(f"there are no runs in {folder}.")
        found = paths | found

    by_env: dict[str, list[Run]] = defaultdict(list)
    for path in sorted(found.values()):
        if run := _read(path, comparison):
            by_env[run.settings["env.id"]].append(run)
    for env, runs in sorted(by_env.items()):
        comparison.by_env[env] = _rank(env, runs)
        comparison.warnings += _doubts(env, comparison.by_env[env])
    if comparison.unscored and by_env:
        comparison.warnings.append(f"{len(comparison.unscored)} run(s) have no score and are not in the figures.")
    return comparison


def _find_runs(folder: Path, comparison: Comparison) -> Iterator[Path]:
    run = RunFolder(folder)
    if run.summary_file.is_file() or run.metrics_file.is_file():
        yield folder
        return
    if (folder / SWEEP_FILE).is_file():
        sweep = Sweep.open(folder)
        for job in sweep.jobs:
            if not sweep.run_folder(job).summary_file.is_file():
                summary = sweep.summary(job)
                comparison.leave_unscored(folder / job.folder, summary["status"], summary.get("error"))
    for child in sorted(folder.glob("[!.]*")):
        is_loop = child.is_symlink() and folder.resolve().is_relative_to(child.resolve())
        if child.is_dir() and not is_loop:
            yield from _find_runs(child, comparison)


def _read(path: Path, comparison: Comparison) -> Run | None:
    try:
        folder = RunFolder.open(path)
        summary, config = folder.summary(), migrate(folder.config(), folder.config_file)
        flat = keys.flatten(config)
        if missing := {"env.id", "seed"} - flat.keys() | {"status", "step", "seconds"} - summary.keys():
            raise UsageError(f"its config.yaml or summary.json lacks {', '.join(sorted(missing))}.")
    except UsageError as error:
        comparison.leave_unscored(path, "unreadable", str(error))
        return None
    score = summary.get("eval_return")
    if summary["status"] != "finished":
        comparison.leave_unscored(path, summary["status"], summary.get("error") or f"at step {summary['step']}")
    elif not isinstance(score, int | float) or not math.isfinite(score):
        comparison.leave_unscored(path, summary["status"], "no final evaluation")
    else:
        settings = keys.learning_settings(config) | {key: flat.get(key) for key in SCORING_KEYS}
        return Run(folder, flat["seed"], {key: value for key, value in settings.items() if key != "seed"}, summary)
    return None


def _rank(env: str, runs: list[Run]) -> list[Group]:
    different = keys.differing_keys([run.settings for run in runs])
    members: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        members[repr([run.settings.get(key) for key in different])].append(run)

    # Settings that merely follow from the algorithm or the preset would bury the ones that were chosen.
    kinds: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for run in runs:
        kinds[repr([run.settings.get("algo.name"), run.settings.get("preset")])].append(run.settings)
    chosen = {"algo.name", "preset"}.union(*(keys.differing_keys(each) for each in kinds.values()))
    shown = [key for key in different if key in chosen or keys.is_under(key, TASK_KEYS)] or ["algo.name"]

    groups = [
        Group(env, {key: each[0].settings.get(key) for key in shown}, sorted(each, key=lambda run: run.seed))
        for each in members.values()
    ]
    groups.sort(key=lambda group: -fmean(group.returns))
    for group, following in pairwise(groups):
        group.runner_up = following
    return groups


def _doubts(env: str, groups: list[Group]) -> Iterator[str]:
    if (fewest := min(len(group.runs) for group in groups)) < ENOUGH_SEEDS:
        yield (
            f"{env}: too few seeds to tell. With {fewest}, an interval is too narrow and a ranking may be luck; "
            f"use {ENOUGH_SEEDS} or more."
        )
    elif len(groups) > 1 and groups[0].figures()["ci_low"] <= groups[1].figures()["ci_high"]:
        yield f"{env}: the intervals of the best two overlap, so more seeds may be needed to tell them apart."
    for group in groups:
        if len({run.seed for run in group.runs}) < len(group.runs):
            yield f"{env}: {group.name} has a seed more than once, and repeats are not independent evidence."
    if task := [key for key in groups[0].settings if keys.is_under(key, TASK_KEYS)]:
        yield f"{env}: the groups differ in {', '.join(task)}, so their returns may not measure the same task."
