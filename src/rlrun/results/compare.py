"""Ranking groups of runs within each env, and across envs. Nothing here loads torch."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlrun.config import keys
from rlrun.errors import UsageError, did_you_mean
from rlrun.evaluation.scores import Criterion
from rlrun.results import statistics
from rlrun.results.aggregate import aggregate
from rlrun.results.groups import SCORING_KEYS, TASK_KEYS, Group, Run, group_runs
from rlrun.results.status import run_status
from rlrun.results.stored import find, is_run, read_config, read_summary
from rlrun.runs.folder import RunFolder, last_row
from rlrun.runs.provenance import differing_files

ENOUGH_SEEDS = 5


@dataclass
class Comparison:
    """Ranked groups, with the runs that were left out and the warnings."""

    by_env: dict[str, list[Group]] = field(default_factory=dict)  # best first, and those without a score last
    aggregate: list[dict[str, Any]] = field(default_factory=list)
    unscored: list[dict[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def ranked(self) -> dict[str, list[Group]]:
        scored = {env: [group for group in groups if group.scores] for env, groups in self.by_env.items()}
        return {env: groups for env, groups in scored.items() if groups}

    def leave_unscored(self, path: Path, status: str, reason: str | None) -> None:
        self.unscored.append({"run": str(path), "status": status, "reason": reason or ""})

    def to_dict(self) -> dict[str, Any]:
        groups = [group.figures() for groups in self.ranked().values() for group in groups]
        return {"groups": groups, "aggregate": self.aggregate, "unscored": self.unscored, "warnings": self.warnings}


def compare(folders: list[Path], metric: str | None = None, goal: str | None = None) -> Comparison:
    """Without a metric or goal, each env's runs are ranked by their own."""
    comparison = Comparison()
    by_env: dict[str, list[Run]] = defaultdict(list)
    for run in _read_all(folders, comparison):
        by_env[run.settings["env.id"]].append(run)
    for env, runs in sorted(by_env.items()):
        own = {run.criterion for run in runs if metric in (None, run.criterion.metric)}
        default = next(iter(own)) if len(own) == 1 else Criterion()
        if len(own) > 1 and not (metric and goal):
            comparison.warnings.append(
                f"{env}: the runs differ in eval.metric or eval.goal. Choose with metric= and goal=."
            )
        criterion = Criterion(metric or default.metric, goal or default.goal)
        for run in runs:
            _give_score(run, criterion, comparison)
        comparison.by_env[env] = group_runs(env, runs, criterion)
        comparison.warnings += _code_warnings(env, runs)
    ranked = comparison.ranked()
    if metric and not ranked:
        _refuse_metric(metric, [run for runs in by_env.values() for run in runs if run.is_finished])
    for env, groups in ranked.items():
        comparison.warnings += _ranking_warnings(env, groups)
    comparison.aggregate, left_out = aggregate(ranked)
    if left_out and comparison.aggregate:
        comparison.warnings.append(f"not run on every env, so left out of their joint ranking: {'; '.join(left_out)}.")
    elif left_out:
        comparison.warnings.append("there is no ranking across envs, as no two settings have a score on all of them.")
    comparison.unscored.sort(key=lambda each: each["run"])
    if comparison.unscored and ranked:
        comparison.warnings.append(f"{len(comparison.unscored)} run(s) have no score and are not in the ranking.")
    return comparison


def _read_all(folders: list[Path], comparison: Comparison) -> Iterator[Run]:
    found = find(folders)
    if found.empty:
        raise UsageError(f"there are no runs in {found.empty[0]}.")
    for path, reason in found.unreadable.items():
        comparison.leave_unscored(path, "unreadable", reason)
    for sweep in found.sweeps:
        for job in sweep.jobs:
            if not is_run(sweep.run_folder(job)):
                error = sweep.errors.get(job.folder)
                comparison.leave_unscored(sweep.path / job.folder, "failed" if error else "not started", error)
    for folder in sorted(found.runs, key=lambda folder: folder.path):
        try:
            yield _read(folder)
        except UsageError as error:
            comparison.leave_unscored(folder.path, "unreadable", str(error))


def _read(folder: RunFolder) -> Run:
    summary, config = read_summary(folder), read_config(folder)
    scoring = keys.flatten(config.get("eval") or {}, "eval.")
    settings = keys.learning_settings(config)
    settings |= {key: value for key, value in scoring.items() if keys.is_under(key, SCORING_KEYS)}
    return Run(folder, settings.pop("seed"), settings, summary, Criterion.of(config))


def _give_score(run: Run, criterion: Criterion, comparison: Comparison) -> None:
    """A number of the final evaluation, or else of the summary, or else the last that was logged under that name."""
    if not run.is_finished:
        now = run_status(run.folder)
        comparison.leave_unscored(run.folder.path, now.status, now.error or f"at step {now.step}")
        return
    name, file = criterion.metric.removeprefix("eval/"), run.folder.metrics_file
    score = Criterion(name).score(run.summary)
    if score is None and name != "return":
        score = last_row(file).get(f"eval/{name}", run.summary.get(name))
    if score is None and not criterion.metric.startswith("eval/"):
        score = last_row(file, name).get(name)
    if isinstance(score, int | float) and math.isfinite(score):
        run.score = score
    else:
        reason = "no final evaluation" if name == "return" else f"no {criterion.metric}"
        comparison.leave_unscored(run.folder.path, "finished", reason)


def _refuse_metric(metric: str, finished: list[Run]) -> None:
    known = dict.fromkeys(key.removeprefix("eval/") for run in finished for key in last_row(run.folder.metrics_file))
    if finished:
        raise UsageError(f"metric={metric}: no run has it.{did_you_mean(metric, known)} They have: {', '.join(known)}.")


def _code_warnings(env: str, runs: list[Run]) -> Iterator[str]:
    for name in differing_files([run.summary.get("code", {}) for run in runs]):
        versions = defaultdict(list)
        for run in runs:
            if digest := run.summary.get("code", {}).get(name):
                versions[digest].append(str(run.folder.path))
        sides = (paths[0] + f" and {len(paths) - 1} more" * (len(paths) > 1) for paths in versions.values())
        yield f"{env}: the runs' code differs, so they may not be comparable: {name} in {', against '.join(sides)}."
    for run in runs:
        if steps := run.summary.get("code_changed_at"):
            yield f"{run.folder.path}: its code changed on a resume, at step {', '.join(map(str, steps))}."


def _ranking_warnings(env: str, groups: list[Group]) -> Iterator[str]:
    if (fewest := min(len(group.runs) for group in groups)) < ENOUGH_SEEDS:
        yield (
            f"{env}: too few seeds to tell. With {fewest}, an interval is too narrow and a ranking may be luck; "
            f"use {ENOUGH_SEEDS} or more."
        )
    elif len(groups) > 1:
        lows, highs = zip(*(statistics.bootstrap_interval(group.scores) for group in groups[:2]), strict=True)
        if max(lows) <= min(highs):
            yield f"{env}: the intervals of the best two overlap, so more seeds may be needed to tell them apart."
    for group in groups:
        if len({run.seed for run in group.runs}) < len(group.runs):
            yield f"{env}: {group.name} has a seed more than once, and repeats are not independent evidence."
    if task := [key for key in groups[0].settings if keys.is_under(key, TASK_KEYS)]:
        yield f"{env}: the groups differ in {', '.join(task)}, so their scores may not measure the same task."
