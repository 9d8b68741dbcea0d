"""Running a search. A trial's score is its mean final evaluation over several seeds.

With pruning, its runs train in stages, each a resume of the one before, and a poor trial is not extended. So pruning
works with every launcher, and timing decides nothing.
"""

import logging
import math
import time
from statistics import fmean

from omegaconf import DictConfig

from rlrun.config import keys
from rlrun.errors import UsageError
from rlrun.evaluation.scores import Criterion
from rlrun.runs.console import number as formatted
from rlrun.runs.sweep_folder import Job, Sweep
from rlrun.sweeps import study
from rlrun.sweeps.launcher import run_jobs
from rlrun.sweeps.search import SearchOptions, origins_of_trial, settings_of

log = logging.getLogger(__name__)

STAGES = (0.25, 0.5, 1.0)  # shares of the steps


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
