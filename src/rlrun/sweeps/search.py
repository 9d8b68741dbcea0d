"""Hyperparameter search with Optuna. A trial's score is its mean final evaluation over several seeds."""

import logging
import shlex
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from statistics import fmean
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from hydra.core.override_parser.types import Override

from rlrun.compose.overrides import as_argument, key_of, override_layer, value_of
from rlrun.compose.plan import Composer, Plan
from rlrun.compose.stored import stored_layers
from rlrun.compose.validation import check, validate
from rlrun.config import keys
from rlrun.config.schema import Count, Natural, Section, Settings
from rlrun.errors import UsageError, import_extra
from rlrun.runs.console import number, print_table
from rlrun.runs.sweep_folder import Job, Sweep
from rlrun.sweeps.checks import check_all
from rlrun.sweeps.grid import values_of
from rlrun.sweeps.launcher import run_jobs
from rlrun.sweeps.space import dimension_of, distributions, extremes, trial_values

if TYPE_CHECKING:
    import optuna

log = logging.getLogger(__name__)

Search = dict[str, Any]  # as stored in sweep.json

DEFAULT_SEEDS = [1, 2, 3]
ADJUSTABLE = ("device", "threads", "compile", "checkpoint", "wandb")  # They leave the trials comparable.


class SearchOptions(Section):
    """The `hydra.sweeper` keys of a search. See conf/sweeper/optuna.yaml."""

    n_trials: Count
    n_jobs: Count
    n_startup_trials: Natural
    seed: Natural


def define(
    overrides: list[Override], options: dict[str, Any], composer: Composer, launcher: list[str]
) -> tuple[Search, Plan]:
    """A checked search, and the plan that its trials vary."""
    import_extra("optuna", "optuna", "hydra/sweeper=optuna")
    seeds = next((values_of(each, composer) for each in overrides if each.key_or_group == "seed"), DEFAULT_SEEDS)
    others = [each for each in overrides if each.key_or_group != "seed"]
    fixed = {key_of(each): value_of(each) for each in others if not each.is_sweep_override()}
    space = {each.key_or_group: dimension_of(each, composer) for each in others if each.is_sweep_override()}
    if not space:
        raise UsageError("there is nothing to search. Give a range, such as 'algo.lr=tag(log,interval(1e-4,1e-2))'.")
    if refused := space.keys() & {"algo", "env", "env.id", "preset"}:
        raise UsageError(f"{refused.pop()} can't be searched. Run one search for each.")
    if len(set(map(str, seeds))) < len(seeds):
        raise UsageError("seed: each seed may be given only once.")
    plan = composer.plan(fixed, job=0)
    if not plan.settings.eval.episodes:
        raise UsageError("a search scores trials by their final evaluation, so eval.episodes can't be 0.")

    flags = {"--config-dir": composer.sources.config_dir, "--config-name": composer.sources.config_file}
    command = [f"{flag}={path.absolute()}" for flag, path in flags.items() if path]
    search: Search = {
        "space": space,
        "seeds": seeds,
        "options": _options({}, options),
        "config": plan.settings.to_dict() | {"out": None},
        "group": plan.group,
        "command": command
        + [as_argument(key, value) for key, value in fixed.items() if key != "out" and not key.startswith("hydra")],
    }
    trials = [*extremes(search["space"]), *(extremes(search["space"])[0] | {"seed": seed} for seed in seeds)]
    varied = replace(plan, changed=(*plan.changed, *space))
    check_all(
        [replace(varied, settings=_settings(search, each), name=keys.describe(each)) for each in trials], launcher
    )
    return search, plan


def adjust(search: Search, options: dict[str, Any], given: dict[str, Any]) -> None:
    """Apply a resume's overrides."""
    import_extra("optuna", "optuna", "resuming a search")
    if refused := [key for key in given if not keys.is_under(key, ADJUSTABLE)]:
        raise UsageError(f"{refused[0]} can't change in a search: its trials would no longer be comparable.")
    search["options"] = _options(search["options"], options)
    search["config"] = _settings(search, given).to_dict()


def identity(search: Search) -> Any:
    return search["space"], search["seeds"], keys.learning_settings(search["config"])


def extreme_configs(search: Search) -> list[keys.Tree]:
    return [keys.merge(search["config"], override_layer(values).values) for values in extremes(search["space"])]


def run(sweep: Sweep, hydra_node: Any) -> None:
    import optuna

    assert sweep.search is not None
    options = SearchOptions(**sweep.search["options"])
    with _study(sweep) as study:
        while True:
            trials: list[Any] = study.get_trials(states=[optuna.trial.TrialState.RUNNING])  # left by a stop
            # A kill in the middle of `ask` leaves a trial with only some of its values.
            for trial in [each for each in trials if len(each.params) < len(sweep.search["space"])]:
                study.tell(trial.number, state=optuna.trial.TrialState.FAIL)
                trials.remove(trial)
            if not trials:
                for _ in range(min(options.n_jobs, options.n_trials - len(study.trials))):
                    # Seeded by the trial's number, so that a resumed search asks what an unbroken one would.
                    seed = (options.seed * 100_003 + len(study.trials)) % 2**32
                    study.sampler = optuna.samplers.TPESampler(
                        seed=seed, n_startup_trials=options.n_startup_trials, constant_liar=True
                    )
                    trials.append(study.ask(distributions(sweep.search["space"])))
            if not trials:
                return
            _run_trials(sweep, study, trials, hydra_node)


def print_results(sweep: Sweep) -> None:
    assert sweep.search is not None
    with _study(sweep) as study:
        trials = sorted(study.trials, key=lambda trial: (trial.value is None, -(trial.value or 0)))
    states = {"FAIL": "failed", "RUNNING": "unfinished"}
    rows = [
        (
            str(each.number),
            states.get(each.state.name) or number(each.value),
            keys.describe(trial_values(sweep.search["space"], each)),
        )
        for each in trials
    ]
    print_table(f"\nTrials, on seeds {keys.spell(sweep.search['seeds'])}", ("trial", "eval return", "settings"), rows)
    if trials and trials[0].value is not None:
        best = [as_argument(*item) for item in trial_values(sweep.search["space"], trials[0]).items()]
        log.info("\nThe best, whose score flatters it until it is confirmed on other seeds:")
        log.info("  %s", shlex.join(["rlrun", *sweep.search["command"], *best]))


def _run_trials(sweep: Sweep, study: "optuna.Study", trials: list[Any], hydra_node: Any) -> None:
    import optuna

    jobs = {trial.number: _jobs(sweep, trial) for trial in trials}
    sweep.save()
    run_jobs(sweep, [job for each in jobs.values() for job in each if sweep.status(job) != "finished"], hydra_node)
    for trial_number, trial_jobs in jobs.items():
        scores = [sweep.summary(job).get("eval_return") for job in trial_jobs]
        if not scores or None in scores:
            study.tell(trial_number, state=optuna.trial.TrialState.FAIL)
        else:
            score = fmean(each for each in scores if each is not None)
            study.tell(trial_number, score)
            log.info(
                "Trial %d scored %s; the best so far is %s.", trial_number, number(score), number(study.best_value)
            )


def _jobs(sweep: Sweep, trial: Any) -> list[Job]:
    """A trial's jobs, added to the sweep if they are new. It has none if its values don't go together."""
    assert sweep.search is not None
    values, known = trial_values(sweep.search["space"], trial), {job.folder: job for job in sweep.jobs}
    jobs = []
    for seed in sweep.search["seeds"]:
        name = f"trial={trial.number} {keys.describe(values)} seed={seed}"
        try:
            config = _settings(sweep.search, values | {"seed": seed}).to_dict()
        except UsageError as error:
            log.warning("Trial %d is left out: %s", trial.number, error)
            return []
        job = Job(keys.folder_name(name), name, f"{sweep.search['group']} {keys.describe(values)}", config)
        jobs.append(known.setdefault(job.folder, job))
    sweep.jobs = list(known.values())
    return jobs


@contextmanager
def _study(sweep: Sweep) -> Iterator["optuna.Study"]:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = f"sqlite:///{quote(str(sweep.path.absolute() / 'study.db'))}"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        yield optuna.create_study(storage=storage, study_name="rlrun", direction="maximize", load_if_exists=True)


def _settings(search: Search, values: dict[str, Any]) -> Settings:
    config = search["config"]
    if config["schedule_steps"] == config["steps"]:
        config = config | {"schedule_steps": None}  # so that it follows a searched `steps`
    return validate([*stored_layers(config), override_layer(values)])


def _options(current: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    changes = {key.removeprefix("hydra.sweeper."): value for key, value in given.items()}
    known = [f"hydra.sweeper.{name}" for name in SearchOptions.model_fields]
    return check(SearchOptions, current | changes, [], "hydra.sweeper.", known).to_dict()
