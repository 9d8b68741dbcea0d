"""Ranking groups of runs within each env, and across envs. Nothing here loads torch."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from statistics import fmean
from typing import Any

from rlrun.config import keys
from rlrun.errors import UsageError, did_you_mean
from rlrun.evaluation.scores import SUCCESS_NAMES, Criterion, fill_absent
from rlrun.evaluation.stored import FINAL, evaluation_names, read_evaluations
from rlrun.results import statistics
from rlrun.results.groups import TASK_KEYS, Group, Namer, Run, as_json, difference_fields, group_runs, mean_fields
from rlrun.results.identity import pooled_keys, tell_apart
from rlrun.results.statistics import Contender, Estimate
from rlrun.results.status import run_status
from rlrun.results.stored import find, is_run
from rlrun.runs.console import printable
from rlrun.runs.folder import last_row

ACROSS_ENVS = "across envs"


@dataclass
class Options:
    """What to compare, and by what. Without a metric or a goal, each env's runs are ranked by their own."""

    metrics: list[str] = field(default_factory=list)  # The first decides the ranking.
    goal: str | None = None
    on: str = FINAL
    labels: dict[str, str] = field(default_factory=dict)  # for the names of groups, envs and metrics
    only: dict[str, list[Any]] = field(default_factory=dict)  # settings, and the values that a run may have
    pool: list[str] = field(default_factory=list)  # differences to overlook


@dataclass
class Ranking:
    """The groups that took one test: an env, under the settings that `rlrun eval` gave it."""

    env: str
    conditions: dict[str, Any]
    title: str
    metrics: list[str]  # The first decides.
    all_groups: list[Group]  # best first, and those without a score last

    @property
    def groups(self) -> list[Group]:
        return [group for group in self.all_groups if group.scores]

    def figures(self) -> list[dict[str, Any]]:
        shared = {"env": self.env, "conditions": as_json(self.conditions)}
        pairs = zip_longest(self.groups, self.groups[1:])
        return [shared | group.figures(runner_up, self.metrics[1:]) for group, runner_up in pairs]


@dataclass
class Comparison:
    """Ranked groups, with the runs that were left out and the warnings."""

    options: Options
    all_rankings: list[Ranking] = field(default_factory=list)
    aggregate: list[dict[str, Any]] = field(default_factory=list)
    verdicts: dict[str, str] = field(default_factory=dict)  # by a ranking's title, or ACROSS_ENVS
    unscored: list[dict[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def rankings(self) -> list[Ranking]:
        return [each for each in self.all_rankings if each.groups]

    def leave_unscored(self, path: Path, status: str, reason: str | None) -> None:
        if (entry := {"run": str(path), "status": status, "reason": reason or ""}) not in self.unscored[-1:]:
            self.unscored.append(entry)

    def metric_label(self, metric: str) -> str:
        """A number in `info` is reported both for an episode's last step and as its sum, so this says which."""
        name = metric.removeprefix("eval/")
        if label := self.options.labels.get(name):
            return label
        if name.startswith("sum/"):
            return f"{name.removeprefix('sum/')} (episode sum)"
        runs = (run for each in self.all_rankings for group in each.all_groups for run in group.members)
        if name not in ("return", "length", *SUCCESS_NAMES) and any(name in run.means for run in runs):
            return f"{name} (last step)"
        return name

    def to_dict(self) -> dict[str, Any]:
        groups = [figures for ranking in self.rankings for figures in ranking.figures()]
        rest = ("aggregate", "verdicts", "unscored", "warnings")
        return {"groups": groups} | {key: getattr(self, key) for key in rest}


def compare(folders: list[Path], options: Options) -> Comparison:
    comparison = Comparison(options)
    if not (runs := list(_read_all(folders, comparison))):
        return comparison  # which says why, where a filter or `on` would blame itself
    # A filter on what the runs don't differ in may mean a setting that `rlrun eval` was given.
    trained = keys.differing_keys([_filterable(run) for run in runs])
    runs = _selected(runs, {key: values for key, values in options.only.items() if key in trained})
    by_env: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        by_env[run.settings["env.id"]].append(run)
    pool = pooled_keys(options.pool, runs)
    for env, own_runs in sorted(by_env.items()):
        comparison.warnings += tell_apart(env, own_runs, pool)
    if options.on != FINAL and not (runs := _evaluated(runs, comparison)):
        return comparison
    _rank(_selected(runs, {key: values for key, values in options.only.items() if key not in trained}), comparison)
    _check_metrics(comparison)
    _apply_labels(comparison)
    for ranking in comparison.rankings:
        comparison.warnings += _ranking_warnings(ranking)
        if len(ranking.groups) > 1:
            comparison.verdicts[ranking.title] = statistics.verdict([group.contender for group in ranking.groups])
    _rank_across_envs(comparison)
    comparison.unscored.sort(key=lambda each: each["run"])
    if comparison.unscored and comparison.rankings:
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
            yield Run.read(folder)
        except UsageError as error:
            comparison.leave_unscored(folder.path, "unreadable", str(error))


def _filterable(run: Run) -> dict[str, Any]:
    return run.settings | {"seed": run.seed} | run.conditions | _as_typed(run.conditions)


def _as_typed(conditions: dict[str, Any]) -> dict[str, Any]:
    return {key.replace("eval.env.", "env."): value for key, value in conditions.items()}


def _described(conditions: dict[str, Any]) -> list[str]:
    return [keys.describe({key: value}) for key, value in _as_typed(conditions).items()]


def _selected(runs: list[Run], only: dict[str, list[Any]]) -> list[Run]:
    """A filter on one algorithm's setting spares the algorithms that lack it."""
    flats = [_filterable(run) for run in runs]
    kept = set(range(len(runs)))
    for key, values in only.items():
        if not (present := [flat[key] for flat in flats if key in flat]):
            known = {"out", "metric", "goal", "on", "plot", "rows", "labels", "width", "pool"}.union(*flats)
            raise UsageError(
                f"unknown key '{key}'.{did_you_mean(key, known)} It is neither one of compare's own "
                "(see rlrun compare --help) nor a setting that these runs can be filtered by."
            )
        if absent := [value for value in values if value not in present and value is not None]:
            choices = ", ".join(dict.fromkeys(map(keys.spell, present)))
            raise UsageError(f"no run has {keys.describe({key: absent[0]})}. They have: {choices}.")
        having = {flat.get("algo.name") for flat in flats if key in flat}
        for index, flat in enumerate(flats):
            if flat.get(key) not in values and (flat.get("algo.name") in having or not key.startswith("algo.")):
                kept.discard(index)
    if only and not kept:
        raise UsageError(f"no run has all of {keys.describe(only)}.")
    return [runs[index] for index in sorted(kept)]


def _evaluated(runs: list[Run], comparison: Comparison) -> list[Run]:
    """Each run once for each evaluation that it has under the name in `on`."""
    name, found = comparison.options.on, []
    if name not in (names := sorted({each for run in runs for each in evaluation_names(run.folder)})):
        raise UsageError(
            f"on={name}: no run has such an evaluation.{did_you_mean(name, names)} "
            f"They have: {', '.join(names) or FINAL}.\nStore one with: rlrun eval DIR name={name}"
        )
    for run in runs:
        try:
            evaluations = read_evaluations(run.folder, name)
        except UsageError as error:
            comparison.leave_unscored(run.folder.path, "unreadable", str(error))
            continue
        if not evaluations:
            comparison.leave_unscored(run.folder.path, run.summary["status"], f"no evaluation named {name}")
        for each in evaluations:
            if each.step < run.summary["step"] and "checkpoint" not in each.settings and name != "best":
                reason = f"trained on after its evaluation {name}, at step {each.step}"
                comparison.leave_unscored(run.folder.path, run.summary["status"], reason)
            else:
                found.append(replace(run, evaluation=each))
    return found


def _rank(runs: list[Run], comparison: Comparison) -> None:
    options, tests = comparison.options, defaultdict(list)
    conditions: dict[str, dict[str, Any]] = {}
    episodes: dict[str, list[dict[str, float]]] = defaultdict(list)
    for run in runs:
        given = run.conditions
        env = str(given.pop("env", None) or given.pop("env.id", None) or run.settings["env.id"])
        conditions[text := keys.describe(given)] = given
        tests[env, text].append(run)
        episodes[env] += run.evaluation.episodes if run.evaluation else []
    for of_one_env in episodes.values():
        fill_absent(of_one_env)
    criteria = {(env, text): _criterion(env, each, comparison) for (env, text), each in tests.items()}
    for test, each in tests.items():
        for run in each:
            _give_score(run, criteria[test].metric, comparison)
    namers = Namer([run for run in runs if run.score is not None]), Namer(runs)
    for env, text in sorted(tests, key=lambda test: test[0]):  # A stress test's values stay in their order.
        criterion = criteria[env, text]
        groups = group_runs(tests[env, text], criterion, *namers)
        metrics = [criterion.metric, *options.metrics[1:]]
        words = (options.labels.get(each, each) for each in (env, *_described(conditions[text])))
        title = printable(" ".join(filter(None, words)))
        comparison.all_rankings.append(Ranking(env, conditions[text], title, metrics, groups))


def _criterion(env: str, runs: list[Run], comparison: Comparison) -> Criterion:
    metric, goal = next(iter(comparison.options.metrics), None), comparison.options.goal
    own = {run.criterion for run in runs if metric in (None, run.criterion.metric)}
    default = next(iter(own)) if len(own) == 1 else Criterion()
    warning = f"{env}: the runs differ in eval.metric or eval.goal. Choose with metric= and goal=."
    if len(own) > 1 and not (metric and goal) and warning not in comparison.warnings:
        comparison.warnings.append(warning)
    return Criterion(metric or default.metric, goal or default.goal)


def _give_score(run: Run, metric: str, comparison: Comparison) -> None:
    if not run.is_finished:
        now = run_status(run.folder)
        comparison.leave_unscored(run.folder.path, now.status, now.error or f"at step {now.step}")
    elif score := run.scored(metric):
        run.score = score.value
    else:
        reason = "no final evaluation" if metric.removeprefix("eval/") == "return" else f"no {metric}"
        comparison.leave_unscored(run.folder.path, "finished", reason)


def _check_metrics(comparison: Comparison) -> None:
    groups = (group for each in comparison.all_rankings for group in each.all_groups)
    finished = [run for group in groups for run in group.members if run.is_finished]
    for metric in comparison.options.metrics:
        if finished and not any(run.scored(metric) for run in finished):
            logged = (key for run in finished for key in (*run.means, *last_row(run.folder.metrics_file)))
            known = dict.fromkeys(key.removeprefix("eval/") for key in logged)
            hint = did_you_mean(metric, known)
            raise UsageError(f"metric={metric}: no run has it.{hint} They have: {', '.join(known)}.")


def _apply_labels(comparison: Comparison) -> None:
    labels, known = comparison.options.labels, []
    for ranking in comparison.all_rankings:
        known += [ranking.env, *_described(ranking.conditions)]
        for group in ranking.all_groups:
            known += [group.name, group.method, *ranking.metrics, *group.members[0].means]
            if label := labels.get(group.name) or labels.get(group.method):
                group.name = group.method = printable(label)
        names = [group.name for group in ranking.groups]
        if twice := [name for name in names if names.count(name) > 1 and name in labels.values()]:
            raise UsageError(f"labels: two groups on {ranking.title} would both be called {twice[0]}.")
    if unused := [name for name in labels if name not in known]:
        raise UsageError(
            f"labels: nothing is called '{unused[0]}'.{did_you_mean(unused[0], known)} "
            f"There are: {'; '.join(dict.fromkeys(known))}."
        )


def _rank_across_envs(comparison: Comparison) -> None:
    contested = [each for each in comparison.rankings if len(each.groups) > 1]
    if len(contested) < 2:
        return
    by_method = [{group.method: group for group in ranking.groups} for ranking in contested]
    methods = dict.fromkeys(method for groups in by_method for method in groups)
    complete = [method for method in methods if all(method in groups for groups in by_method)]
    if len(complete) < 2:
        comparison.warnings.append("there is no ranking across envs, as no two settings have a score on all of them.")
        return
    if left_out := [method for method in methods if method not in complete]:
        comparison.warnings.append(f"not run on every env, so left out of their joint ranking: {'; '.join(left_out)}.")
    ranked = statistics.across_envs(
        [[Contender(method, groups[method].contender.terms) for method in complete] for groups in by_method]
    )
    contenders = [contender for contender, _ in ranked]
    for (contender, scores), following in zip_longest(ranked, contenders[1:]):
        by_env = {ranking.title: fmean(each) for ranking, each in zip(contested, scores, strict=True)}
        figures = {
            "name": contender.name,
            "runs": sum(map(len, scores)),
            **mean_fields(Estimate(fmean(map(fmean, scores)), statistics.estimate(contender.terms).margin)),
            "iqm": statistics.interquartile_mean([score for each in scores for score in each]),
            **difference_fields(statistics.estimate(contender.minus(following)) if following else None),
            "worst": min(by_env.values()),
            "by_env": by_env,
        }
        comparison.aggregate.append(figures)
    comparison.verdicts[ACROSS_ENVS] = statistics.verdict(contenders)


def _ranking_warnings(ranking: Ranking) -> Iterator[str]:
    for group in ranking.groups:
        if len({run.seed for run in group.runs}) < len(group.runs) and not group.runs[0].is_baseline:
            yield (
                f"{ranking.title}: {group.name} has a seed more than once, and repeats are not independent evidence. "
                "Those with the same score count once."
            )
    if any(len(score.episodes) == 1 for group in ranking.groups for score in group.sample):
        yield f"{ranking.title}: one test episode can't show how episodes vary, so the intervals leave that out."
    overridden = ["env.id", *(key.removeprefix("eval.") for key in ranking.conditions)]
    shown = dict.fromkeys(key for group in ranking.groups for key in group.settings if keys.is_under(key, TASK_KEYS))
    different = keys.differing_keys([group.members[0].settings for group in ranking.groups])
    if task := [key for key in shown if key in different and not keys.is_under(key.removeprefix("eval."), overridden)]:
        yield f"{ranking.title}: the groups differ in {', '.join(task)}, so their scores may not measure the same task."
