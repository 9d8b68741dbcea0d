"""Running a search: its trials, then the confirmation of the best on fresh seeds, and the report.

A trial's score is its mean final evaluation over several seeds. With pruning, its runs train in stages, each a resume
of the one before, and a poor trial is not extended. So pruning works with every launcher, and timing decides nothing.
"""

import logging
import math
import shlex
import time
from contextlib import suppress
from statistics import fmean

from omegaconf import DictConfig

from rlrun.compose.overrides import as_argument, override_layer
from rlrun.config import keys
from rlrun.config.reading import to_yaml
from rlrun.errors import UsageError
from rlrun.evaluation.scores import Criterion
from rlrun.results.groups import Run
from rlrun.results.statistics import Contender, Score, estimate, verdict
from rlrun.runs.console import counted, print_table
from rlrun.runs.console import number as formatted
from rlrun.runs.files import write_output
from rlrun.runs.sweep_folder import Job, Sweep
from rlrun.sweeps import study
from rlrun.sweeps.launcher import run_jobs
from rlrun.sweeps.search import SearchOptions, origins_of_trial, settings_of

log = logging.getLogger(__name__)

STAGES = (0.25, 0.5, 1.0)  # shares of the steps
FRESH_SEEDS_FROM = 1001  # above the largest seed of the search
EXPERIMENT_FILE = "experiment/best.yaml"
STATES = {"FAIL": "failed", "RUNNING": "unfinished", "PRUNED": "pruned"}


class SearchRunner:
    """Takes a sweep's search on from wherever it stands."""

    def __init__(self, sweep: Sweep, hydra_node: DictConfig | None) -> None:
        assert sweep.search is not None
        self.sweep, self.search, self.hydra_node = sweep, sweep.search, hydra_node
        self.options, self.criterion = SearchOptions(**self.search["options"]), Criterion.of(self.search["config"])
        if "trials" not in self.search:
            self.search["trials"] = study.read_study_file(self.search, sweep.path)
        self.trials: list[study.Trial] = self.search["trials"]

    def run(self) -> None:
        for number, trial in enumerate(self.trials):
            if trial["state"] == "FAIL" and self.jobs_of(number, self.search["seeds"], f"trial={number}"):
                trial["state"] = "RUNNING"  # Its failed jobs are retried, as a grid's are.
        try:
            while numbers := self._running() or self._start_trials():
                self._run_stage(numbers)
        finally:
            study.write_study_file(self.search, self.sweep.path)

    def jobs_of(self, number: int | None, seeds: list[int], label: str, also: keys.Tree | None = None) -> list[Job]:
        """Those of a trial, or of the defaults, added to the sweep. There are none if its values don't go together."""
        values = {} if number is None else study.values_of_trial(self.search, number)
        known, jobs = {job.folder: job for job in self.sweep.jobs}, []
        for seed in seeds:
            name = " ".join(filter(None, [label, keys.describe(values), f"seed={seed}"]))
            try:
                config = settings_of(self.search, values | {"seed": seed} | (also or {})).to_dict()
            except UsageError as error:
                log.warning("Trial %d is left out: %s", number, error)
                return []
            group = f"{self.search['group']} {keys.describe(values)}".strip()
            job = Job(keys.folder_name(name), name, group, config, origins=origins_of_trial(self.search, values))
            jobs.append(known.setdefault(job.folder, job))
        self.sweep.jobs = list(known.values())
        return jobs

    def run_unfinished(self, jobs: list[Job]) -> None:
        self.sweep.save()
        intact = [job for job in jobs if job.folder not in self.sweep.damaged]
        run_jobs(self.sweep, [job for job in intact if self.sweep.status(job) != "finished"], self.hydra_node)

    def scores_of(self, jobs: list[Job]) -> list[float]:
        """One for each job, or none at all if any job has failed."""
        summaries = [self.sweep.summary(job) for job in jobs]
        scores = [self.criterion.score(each) if each["status"] == "finished" else None for each in summaries]
        return [] if None in scores else [score for score in scores if score is not None]

    def _running(self) -> list[int]:
        return [number for number, trial in enumerate(self.trials) if trial["state"] == "RUNNING"]

    def _start_trials(self) -> list[int]:
        if self.search.get("seconds", 0) < 60 * (self.options.max_minutes or math.inf):
            for _ in range(min(self.options.n_jobs, self.options.n_trials - len(self.trials))):
                self.trials.append(study.propose(self.search))
        return self._running()

    def _run_stage(self, numbers: list[int]) -> None:
        started, jobs = time.monotonic(), {}
        for number in numbers:
            jobs[number] = self.jobs_of(number, self.search["seeds"], f"trial={number}")
            for job in jobs[number]:
                self._extend(job, number)
        self.run_unfinished([job for each in jobs.values() for job in each])
        for number in numbers:
            self._judge(number, self.scores_of(jobs[number]))
        self.search["seconds"] = self.search.get("seconds", 0) + time.monotonic() - started
        self.sweep.save()

    def _share_of_steps(self, trial: study.Trial) -> float:
        """That its next stage ends at."""
        return STAGES[len(trial["scores"])] if self.options.prune else 1.0

    def _extend(self, job: Job, number: int) -> None:
        whole = settings_of(self.search, study.values_of_trial(self.search, number)).steps
        steps, summary = math.ceil(self._share_of_steps(self.trials[number]) * whole), self.sweep.summary(job)
        has_reached_target = summary["status"] == "finished" and summary["step"] < job.config["steps"]
        if not has_reached_target:  # that is, `stop_at_return`
            job.config["steps"], job.pending = steps, job.pending | {"steps": steps}

    def _judge(self, number: int, scores: list[float]) -> None:
        trial = self.trials[number]
        if not scores:
            trial["state"] = "FAIL"
            return
        share = self._share_of_steps(trial)
        trial["scores"].append(fmean(scores))
        if share == 1:
            trial["state"] = "COMPLETE"
            best = self.trials[study.ranking(self.search)[0]]["scores"][-1]
            log.info("Trial %d scored %s; the best so far is %s.", number, formatted(fmean(scores)), formatted(best))
        elif study.should_prune(self.search, number):
            trial["state"] = "PRUNED"
            log.info(
                "Trial %d is pruned: it scored %s at %d%% of its steps.", number, formatted(fmean(scores)), 100 * share
            )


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
    ranking, scores, sign = [], [], 1 if runner.criterion.goal == "max" else -1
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
