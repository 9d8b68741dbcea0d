"""Stored runs and their scores; groups of runs that differ only in their seeds, and their names."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from rlrun.config import keys
from rlrun.evaluation.scores import Criterion, episode_means
from rlrun.evaluation.stored import FINAL, StoredEvaluation, read_evaluations
from rlrun.results import statistics
from rlrun.results.statistics import Contender, Estimate, Score
from rlrun.results.stored import read_config, read_summary
from rlrun.runs.console import printable
from rlrun.runs.folder import RunFolder, last_row

# They change the score, but not what is learned.
SCORING_KEYS = ("eval.sample", "eval.opponent", "eval.max_steps", "eval.env")
TASK_KEYS = ("env.id", "env.kwargs", "env.wrappers", "env.time_limit", *SCORING_KEYS)
SAME_TEST = ("episodes", "device", "threads")  # Evaluations that differ only in these are ranked together.
BASELINES = ("random", "scripted")


@dataclass
class Run:
    """A stored run, seen through one of its evaluations."""

    folder: RunFolder
    seed: int
    settings: dict[str, Any]  # flat, without the seed. Runs form a group if these are equal.
    summary: dict[str, Any]
    criterion: Criterion  # its own
    evaluation: StoredEvaluation | None  # Older runs have only their summary.
    is_older: bool  # Its settings are those of an earlier release.
    score: float | None = None  # by the comparison's criterion

    @staticmethod
    def read(folder: RunFolder) -> "Run":
        summary, config = read_summary(folder), read_config(folder)
        scoring = keys.flatten(config.get("eval") or {}, "eval.")
        settings = keys.learning_settings(config)
        settings |= {key: value for key, value in scoring.items() if keys.is_under(key, SCORING_KEYS)}
        if settings.get("algo.name") in BASELINES:
            settings.pop("steps", None)  # which a sweep may vary for the other algorithms
        final = next(iter(read_evaluations(folder)), None)
        is_older = scoring["eval.seed"] is None
        return Run(folder, settings.pop("seed"), settings, summary, Criterion.of(config), final, is_older)

    @property
    def kind(self) -> tuple[str, str]:
        return str(self.settings.get("algo.name")), str(self.settings.get("preset"))

    @property
    def is_baseline(self) -> bool:
        return self.settings.get("algo.name") in BASELINES

    @property
    def is_finished(self) -> bool:
        return self.summary["status"] == "finished"

    @property
    def conditions(self) -> dict[str, Any]:
        """The settings that `rlrun eval` was given."""
        given = self.evaluation.settings if self.evaluation else {}
        return {key: given[key] for key in sorted(given) if key not in SAME_TEST}

    @property
    def final_means(self) -> dict[str, Any]:
        return self.summary.get("eval_metrics") or {"return": self.summary.get("eval_return")}

    @cached_property
    def means(self) -> dict[str, Any]:
        if not self.evaluation:
            return self.final_means
        return episode_means(self.evaluation.episodes) | (self.final_means if self.evaluation.name == FINAL else {})

    def scored(self, metric: str) -> Score | None:
        """A number of the evaluation, or else of the summary, or else the last that was logged under that name."""
        name, file = metric.removeprefix("eval/"), self.folder.metrics_file
        value, episodes = self.means.get(name), []
        if self.evaluation and value is not None:
            episodes = [each.get(name, math.nan) for each in self.evaluation.episodes]
        if value is None and name not in self.final_means:
            logged = {} if self.evaluation else last_row(file)  # The oldest summaries hold only the return.
            value = logged.get(f"eval/{name}", self.summary.get(name))
            if value is None and not metric.startswith("eval/"):
                value = last_row(file, name).get(name)
        if not isinstance(value, int | float) or not math.isfinite(value):
            return None
        episode_seed = self.evaluation.seed if self.evaluation else None
        return Score(self.folder.path, value, episodes, episode_seed, self.is_baseline)


@dataclass
class Group:
    """The runs of one env that differ only in their seeds."""

    criterion: Criterion
    members: list[Run]  # with a score or without, by seed
    settings: dict[str, Any]  # those that set it apart from the env's other groups
    name: str
    method: str  # the same on every env: its name, without what the env's preset chose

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

    @cached_property
    def sample(self) -> list[Score]:
        return self.sample_of(self.criterion.metric)

    def sample_of(self, metric: str) -> list[Score]:
        """A command that was run twice gives the same run again, which is no new evidence."""
        distinct = {(run.seed, run.score): run for run in self.runs}
        return [score for run in distinct.values() if (score := run.scored(metric))]

    def mean(self, metric: str | None = None) -> Estimate | None:
        sample = self.sample if metric is None else self.sample_of(metric)
        return statistics.mean(sample) if sample else None

    @property
    def contender(self) -> Contender:
        return Contender(self.name, [(-self.criterion.rank(1), self.sample)])

    def figures(self, runner_up: "Group | None", other_metrics: Iterable[str]) -> dict[str, Any]:
        runs, beats, lead = self.runs, None, None
        if runner_up:
            higher = statistics.probability_of_beating(self.scores, runner_up.scores)
            beats = higher if self.criterion.goal == "max" else 1 - higher
            lead = statistics.estimate(self.contender.minus(runner_up.contender))
        return {
            "name": self.name,
            "metric": self.criterion.metric,
            "goal": self.criterion.goal,
            "seeds": len(runs),
            **mean_fields(self.mean()),
            "iqm": statistics.interquartile_mean([each.value for each in self.sample]),
            **difference_fields(lead),
            "steps": fmean(run.summary["step"] for run in runs),
            "seconds": fmean(run.summary["seconds"] for run in runs),
            "p_beats_runner_up": beats,
            "runner_up": runner_up and runner_up.name,
            "metrics": {metric: mean_fields(self.mean(metric)) for metric in other_metrics},
            "settings": as_json(self.settings),
            "scores": self.scores,
            "returns": [(score := run.scored("return")) and score.value for run in runs],
            "runs": [str(run.folder.path) for run in runs],
            "best_run": str(self.best_run.folder.path),
        }


def mean_fields(mean: Estimate | None) -> dict[str, float | None]:
    return dict(zip(("mean", "ci_low", "ci_high"), _numbers(mean), strict=True))


def difference_fields(lead: Estimate | None) -> dict[str, float | None]:
    return dict(zip(("difference", "difference_low", "difference_high"), _numbers(lead), strict=True))


def _numbers(found: Estimate | None) -> tuple[float | None, ...]:
    return (found.value, found.low, found.high) if found else (None, None, None)


def as_json(settings: dict[str, Any]) -> Any:
    return json.loads(json.dumps(settings), parse_constant=str)  # JSON has no infinity


class Namer:
    """Names runs by the settings that were chosen. Those that follow from an algorithm or a preset would bury them."""

    def __init__(self, runs: list[Run]) -> None:
        on_env: dict[Any, list[dict[str, Any]]] = defaultdict(list)
        presets = defaultdict(set)
        for run in runs:
            on_env[run.kind, run.settings["env.id"]].append(run.settings)
            presets[run.kind[0], run.settings["env.id"]].add(run.kind[1])
        self.has_several_algorithms = len({run.kind[0] for run in runs}) > 1
        self.with_several_presets = {algo for (algo, _), names in presets.items() if len(names) > 1}
        self.varied: dict[tuple[str, str], list[str]] = defaultdict(list)  # by kind, within any one env
        for (kind, _), settings in on_env.items():
            self.varied[kind] += keys.differing_keys(settings)

    def settings(self, run: Run, also: Iterable[str]) -> dict[str, Any]:
        shown = ["algo.name"] if self.has_several_algorithms else []
        if run.kind[0] in self.with_several_presets:
            shown.append("preset")
        found = {key: run.settings[key] for key in (*shown, *self.varied[run.kind], *also) if key in run.settings}
        return found or {"algo.name": run.settings.get("algo.name")}


def group_runs(runs: list[Run], criterion: Criterion, of_scored: Namer, of_all: Namer) -> list[Group]:
    """Best first, and those without a score last. These have their own namer, so they don't lengthen others' names."""
    different = keys.differing_keys([run.settings for run in runs])
    members: dict[str, list[Run]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.seed):
        members[repr([run.settings.get(key) for key in different])].append(run)
    among_scored = keys.differing_keys([run.settings for run in runs if run.score is not None])
    groups = []
    for each in members.values():
        namer, among = (of_scored, among_scored) if any(run.score is not None for run in each) else (of_all, different)
        settings = namer.settings(each[0], [key for key in among if keys.is_under(key, TASK_KEYS)])
        method = namer.settings(each[0], [key for key in among if key == "env.id"])
        name, method_name = (printable(keys.describe(shown)) for shown in (settings, method))
        groups.append(Group(criterion, each, settings, name, method_name))
    return sorted(
        groups, key=lambda group: criterion.rank(fmean(each.value for each in group.sample) if group.scores else None)
    )
