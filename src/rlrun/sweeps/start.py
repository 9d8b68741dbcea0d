"""`rlrun -m`, and `rlrun resume` on a sweep."""

import logging
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig

from rlrun.compose.hydra_block import HydraBlock
from rlrun.compose.migration import continuing, migrate
from rlrun.compose.overrides import assignments, override_layer
from rlrun.compose.plan import Composer
from rlrun.compose.stored import announce, changes, check_resumable, stored_layers
from rlrun.compose.validation import resolve, validate
from rlrun.config import keys
from rlrun.errors import RunError, UsageError
from rlrun.runs.console import quoted
from rlrun.runs.files import locked, new_folder, require_unused
from rlrun.runs.folder import SWEEP_FILE
from rlrun.runs.sweep_folder import Job, Sweep
from rlrun.sweeps import progress, search
from rlrun.sweeps.checks import check_all
from rlrun.sweeps.grid import as_jobs, grid_plans
from rlrun.sweeps.launcher import check_launcher, launcher_overrides, run_jobs
from rlrun.system.imports import outside_code
from rlrun.training.hydra_callbacks import notifying_of_sweep
from rlrun.training.launch import RUNS, timestamped, without_effect

log = logging.getLogger(__name__)


def start_sweep(overrides: list[Override], composer: Composer, block: HydraBlock) -> Path:
    launcher = launcher_overrides(block)
    check_launcher(launcher)
    sweeper = block.select("hydra.sweeper")
    sweeper.pop("params", None)
    if "_target_" not in sweeper:  # conf/hydra/sweeper/optuna.yaml
        definition, plan = search.define(overrides, sweeper, composer, launcher)
        plans, jobs = [plan], []
    elif sweeper["_target_"].endswith(".BasicSweeper"):
        definition, plans = None, grid_plans(overrides, composer)
        jobs = as_jobs(plans)
        check_all(plans, launcher)
    else:
        raise UsageError("hydra/sweeper: the sweepers that work with rlrun are basic and optuna.")

    settings = plans[0].settings
    if settings.out:
        path = Path(settings.out).expanduser()
        if not (path / SWEEP_FILE).is_file():
            require_unused(path)
    else:
        envs = dict.fromkeys(plan.settings.env.id.rpartition(":")[2] for plan in plans)
        path = new_folder(RUNS / timestamped(f"sweep-{settings.algo.name}-{'+'.join(envs)}"))
    has_code = any(outside_code(plan.settings.to_dict()) for plan in plans)
    sweep = Sweep(path, jobs, launcher, plans[0].code_folders if has_code else [], definition)
    with locked(path):
        if (path / SWEEP_FILE).is_file():
            sweep = _same_sweep(Sweep.open(path), sweep)
        config = composer.config_for_callbacks(block.given, settings, job=0)
        with notifying_of_sweep(config, path) if config else nullcontext():
            _run(sweep, config.hydra if config else None)
    return path


def resume_sweep(path: Path, arguments: list[str]) -> None:
    launcher, sweeper, rest = _split_hydra(arguments)
    given = assignments(rest)
    with locked(path):
        sweep = Sweep.open(path)
        sweep.find_damage()
        is_replaced = any(each.startswith("hydra/launcher=") for each in launcher)
        sweep.launcher = launcher if is_replaced else sweep.launcher + launcher
        check_launcher(sweep.launcher)
        configs = [job.config for job in sweep.jobs] + (search.extreme_configs(sweep.search) if sweep.search else [])
        folders = map(sweep.run_folder, sweep.intact_jobs)
        configs += [resolve(stored_layers(folder.config())) for folder in folders if folder.holds_run()]
        if code := list(dict.fromkeys(name for config in configs for name in outside_code(config))):
            announce(code, sweep.code_folders)
        if sweep.search:
            search.adjust(sweep.search, sweeper, given)
        elif sweeper:
            raise UsageError(f"{next(iter(sweeper))} doesn't apply: this sweep is no search.")
        _refuse_swept(sweep, given)
        reasons = [reason for job in sweep.intact_jobs if given and (reason := _apply(sweep, job, given))]
        if reasons and not sweep.search and not _unfinished(sweep):
            raise UsageError(f"no job would go on. {reasons[0]}")
        _run(sweep)


def _split_hydra(arguments: list[str]) -> tuple[list[str], dict[str, Any], list[str]]:
    """The launcher's overrides, the sweeper's settings, and all else."""
    groups: dict[str, list[str]] = {"launcher": [], "sweeper": [], "": []}
    for argument in arguments:
        key = argument.lstrip("+").partition("=")[0].replace("/", ".").split(".")
        section = "".join(key[1:2]) if key[0] == "hydra" else ""
        if section not in groups:
            raise UsageError(f"{argument}: a resume can change only Hydra's launcher and sweeper.")
        groups[section].append(argument)
    return groups["launcher"], assignments(groups["sweeper"]), groups[""]


def _same_sweep(stored: Sweep, wanted: Sweep) -> Sweep:
    """The same command again continues its sweep."""

    def identity(sweep: Sweep) -> Any:
        if sweep.search:
            return search.identity(sweep.search)
        return [(job.folder, keys.learning_settings(job.config)) for job in sweep.jobs]

    for job in stored.jobs:
        job.config = migrate(job.config, stored.path / SWEEP_FILE)
    for job, earlier in zip(wanted.jobs, stored.jobs, strict=False):
        job.config = continuing(earlier.config, job.config, is_same_command=job.name == earlier.name)
    if wanted.search and stored.search:
        stored.search["config"] = migrate(stored.search["config"], stored.path / SWEEP_FILE)
        wanted.search["config"] = continuing(stored.search["config"], wanted.search["config"])
    if identity(stored) != identity(wanted):
        raise UsageError(
            f"{stored.path} holds a different sweep.\n"
            f"Choose another out=, or continue that one with: rlrun resume {quoted(stored.path)}"
        )
    wanted.errors = stored.errors
    if wanted.search and stored.search:
        progress = {key: stored.search[key] for key in ("trials", "seconds", "confirmation") if key in stored.search}
        wanted.search = {key: each for key, each in wanted.search.items() if key != "trials"} | progress
        operational = keys.operational_settings(wanted.search["config"])
        adjusted = {key: value for key, value in operational.items() if keys.is_under(key, search.ADJUSTABLE)}
        wanted.jobs = [
            replace(job, config=keys.merge(job.config, override_layer(adjusted).values)) for job in stored.jobs
        ]
    for job, earlier in zip(wanted.jobs, stored.jobs, strict=True):
        before, after = keys.operational_settings(earlier.config), keys.operational_settings(job.config)
        job.pending = earlier.pending | {key: after.get(key) for key in keys.differing_keys([before, after])}
    wanted.find_damage()
    return wanted


def _unfinished(sweep: Sweep) -> list[Job]:
    # Those never started go first: a job that killed the sweep's process might do so again.
    jobs = [job for job in sweep.intact_jobs if sweep.status(job) != "finished"]
    return sorted(jobs, key=lambda job: sweep.status(job) != "not started")


def _refuse_swept(sweep: Sweep, given: dict[str, Any]) -> None:
    different = keys.differing_keys([keys.flatten(job.config) for job in sweep.jobs])
    named = {part.partition("=")[0] for job in sweep.jobs for part in job.name.split()}
    # Lengths that were not swept differ only by the envs' presets, and one extension suits them all.
    lengths = {"steps", "schedule_steps"} - named
    if refused := [key for key in different if keys.is_under(key, given) and key not in lengths]:
        raise UsageError(
            f"{refused[0]} differs between the jobs, and one value would overwrite that.\n"
            f"To change one job: rlrun resume {quoted(sweep.path / sweep.jobs[0].folder)} {refused[0]}=VALUE"
        )


def _apply(sweep: Sweep, job: Job, given: dict[str, Any]) -> str | None:
    """Check a resume's overrides against a job and store them for it, or say why they'd have no effect on it."""
    folder = sweep.run_folder(job)
    layers = stored_layers(folder.config() if folder.holds_run() else job.config)
    try:
        old, new = validate(layers), validate([*layers, override_layer(sweep.pending(job) | given)])
        check_resumable(old, new, sweep.summary(job).get("step", 0))
    except UsageError as error:
        raise UsageError(f"{job.name}: {error}") from error
    job.config = validate([*stored_layers(job.config), override_layer(given)]).to_dict()
    changed = changes(old, new)
    reason = without_effect(folder, new, changed) if changed and folder.holds_run() else None
    job.pending = {} if reason else changed
    return reason


def _run(sweep: Sweep, hydra_node: DictConfig | None = None) -> None:
    sweep.save()
    try:
        (_run_search if sweep.search else _run_grid)(sweep, hydra_node)
    finally:
        _print_next_steps(sweep)
    if failed := [job for job in sweep.jobs if sweep.status(job) != "finished"]:
        reasons = (sweep.error_of(job) or "unfinished" for job in failed)
        lines = (f"{job.name}: {reason.strip().splitlines()[-1]}" for job, reason in zip(failed, reasons, strict=True))
        raise RunError("\n".join([f"{len(failed)} of {len(sweep.jobs)} jobs failed.", *lines]))


def _run_grid(sweep: Sweep, hydra_node: DictConfig | None) -> None:
    try:
        with progress.showing_progress(sweep):
            jobs = _unfinished(sweep)
            log.info("Running %d of %d jobs -> %s", len(jobs), len(sweep.jobs), sweep.path)
            run_jobs(sweep, jobs, hydra_node)
    finally:
        progress.print_results(sweep)


def _run_search(sweep: Sweep, hydra_node: DictConfig | None) -> None:
    from rlrun.sweeps import winner  # They import Optuna, which is an extra.
    from rlrun.sweeps.trials import SearchRunner

    runner = SearchRunner(sweep, hydra_node)
    try:
        with progress.showing_progress(sweep):
            runner.run()
            winner.confirm(runner)
    finally:
        winner.report(runner)


def _print_next_steps(sweep: Sweep) -> None:
    log.info("\n  Compare   rlrun compare %s out=report.html", quoted(sweep.path))
    if any(sweep.status(job) != "finished" for job in sweep.jobs):
        log.info("  Continue  rlrun resume %s", quoted(sweep.path))
    if any(sweep.path.glob("*/wandb/offline-run-*")):
        log.info("  W&B       wandb sync %s/*/wandb/offline-run-*", quoted(sweep.path))
