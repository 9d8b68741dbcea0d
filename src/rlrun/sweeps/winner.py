"""A search's end: confirming its winner on fresh seeds, and handing it over."""

import logging
import shlex
from contextlib import suppress

from rlrun.compose.overrides import as_argument, override_layer
from rlrun.config import keys
from rlrun.config.reading import to_yaml
from rlrun.errors import UsageError
from rlrun.results.groups import Run
from rlrun.results.statistics import Contender, Score, estimate, verdict
from rlrun.runs.console import counted, print_table
from rlrun.runs.console import number as formatted
from rlrun.runs.files import write_output
from rlrun.runs.sweep_folder import Job
from rlrun.sweeps import study
from rlrun.sweeps.search import settings_of
from rlrun.sweeps.trials import SearchRunner

log = logging.getLogger(__name__)

FRESH_SEEDS_FROM = 1001  # above the largest seed of the search
EXPERIMENT_FILE = "experiment/best.yaml"
STATES = {"FAIL": "failed", "RUNNING": "unfinished", "PRUNED": "pruned"}


def best_trial(runner: SearchRunner) -> int | None:
    return next((each for each in study.ranking(runner.search) if runner.trials[each]["state"] == "COMPLETE"), None)


def confirm(runner: SearchRunner) -> None:
    """The best of many noisy scores is too high, so the winner and the defaults meet on fresh seeds and episodes."""
    search, best = runner.search, best_trial(runner)
    if best is None or not (runner.options.confirm_seeds and study.values_of_trial(search, best)):
        return
    first = int(max(search["seeds"])) + FRESH_SEEDS_FROM
    seeds = list(range(first, first + runner.options.confirm_seeds))
    winner, defaults = _confirming_jobs(runner, best, seeds)
    runner.run_unfinished(winner + defaults)
    scores = {"winner": runner.scores_of(winner), "defaults": runner.scores_of(defaults)}
    if all(scores.values()):
        search["confirmation"] = {"trial": best, "seeds": seeds} | scores
        runner.sweep.save()


def report(runner: SearchRunner) -> None:
    search, best, rows = runner.search, best_trial(runner), []
    for number in study.ranking(search):
        trial = runner.trials[number]
        settings = keys.describe(study.values_of_trial(search, number)) or "the defaults"
        rows.append((str(number), STATES.get(trial["state"]) or formatted(trial["scores"][-1]), settings))
    header = "trial", f"eval {runner.criterion.metric}", "settings"
    print_table(f"\nTrials, on seeds {keys.spell(search['seeds'])}", header, rows)
    if best is None:
        return
    values = study.values_of_trial(search, best)
    log.info("\n%s", _verdict(runner, best) if values else "No trial beat the defaults:")
    log.info("  %s", shlex.join(["rlrun", *search["command"], *(as_argument(*item) for item in values.items())]))
    if "changed" in search:
        write_output(path := runner.sweep.path / EXPERIMENT_FILE, _experiment(runner, best).encode())
        flags = [each for each in search["command"] if each.startswith("--config-dir=")]
        log.info("It is also an experiment file: %s", shlex.join(["rlrun", *flags, f"--config-name={path.absolute()}"]))


def _verdict(runner: SearchRunner, best: int) -> str:
    confirmation = runner.search.get("confirmation", {})
    if confirmation.get("trial") != best:
        return "The best, whose score flatters it until it is confirmed on other seeds:"
    ranking, scores, sign = [], [], -runner.criterion.rank(1)
    jobs = _confirming_jobs(runner, best, confirmation["seeds"])
    for name, key, own_jobs in zip((f"trial {best}", "the default setting"), ("winner", "defaults"), jobs, strict=True):
        sample = [_score(runner, job, value) for job, value in zip(own_jobs, confirmation[key], strict=True)]
        ranking.append(Contender(name, [(sign, sample)]))
        scores.append(estimate([(1, sample)]).value)
    is_ahead = sign * scores[0] > sign * scores[1]
    sentence = verdict(ranking if is_ahead else ranking[::-1])
    advice = "The search's best" if is_ahead else "So keep the defaults. The search's best"
    return (
        f"On {counted(len(confirmation['seeds']), 'fresh seed')}, trial {best} scored {formatted(scores[0])} and the "
        f"defaults {formatted(scores[1])}.\n{sentence[0].upper()}{sentence[1:]}\n{advice}:"
    )


def _confirming_jobs(runner: SearchRunner, best: int, seeds: list[int]) -> tuple[list[Job], list[Job]]:
    """The winner's and the defaults'. The search's own test episodes chose the winner, so these play others."""
    episodes = settings_of(runner.search, {}).eval.seed
    fresh = {} if episodes is None else {"eval.seed": episodes + FRESH_SEEDS_FROM}
    return runner.jobs_of(best, seeds, f"confirm={best}", fresh), runner.jobs_of(None, seeds, "confirm=defaults", fresh)


def _score(runner: SearchRunner, job: Job, value: float) -> Score:
    """With its episodes, unless its folder has since been removed or damaged."""
    with suppress(UsageError):
        if score := Run.read(runner.sweep.run_folder(job)).scored(runner.criterion.metric):
            return score
    return Score(job.folder, value)


def _experiment(runner: SearchRunner, best: int) -> str:
    search, flat = runner.search, keys.flatten(runner.search["config"])
    own = {key: flat[key] for key in search["changed"] if key in flat}
    if flat["schedule_steps"] == flat["steps"]:
        own.pop("schedule_steps", None)
    defaults = [{"override /algo": flat["algo.name"]}, {"override /env": flat["env.id"]}]
    values = override_layer(own | study.values_of_trial(search, best)).values
    return f"# @package _global_\n# Trial {best} of a search.\n\n{to_yaml({'defaults': defaults} | values)}"
