"""`rlrun -m`, and `rlrun resume` on a sweep."""

import logging
import shlex
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig

from rlrun.compose.hydra_block import FOLDER_KEYS, HydraBlock
from rlrun.compose.named_code import launcher_code, named_code
from rlrun.compose.overrides import assignments, key_of, override_layer, parse
from rlrun.compose.plan import Composer
from rlrun.compose.stored import changes, check_resumable, stored_layers
from rlrun.compose.trust import Stored, name_code, remember
from rlrun.compose.validation import resolve, validate
from rlrun.config import keys, origins
from rlrun.errors import RunError, UsageError
from rlrun.runs.console import quoted
from rlrun.runs.files import locked, new_folder, require_unused
from rlrun.runs.folder import SWEEP_FILE
from rlrun.runs.sweep_folder import Job, Sweep
from rlrun.sweeps import progress, repeat, search
from rlrun.sweeps.backends import launcher_name
from rlrun.sweeps.checks import check_all
from rlrun.sweeps.grid import as_job, grid_plans, in_own_folders
from rlrun.sweeps.launcher import check_launcher, launcher_overrides, run_jobs
from rlrun.system.machine import cores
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
        jobs = in_own_folders([as_job(plan) for plan in plans])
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
    arguments = [str(each.input_line) for each in overrides if key_of(each) not in ("seed", "out", *FOLDER_KEYS)]
    command = None if composer.sources.mapping else [*composer.sources.flags(), *arguments]
    sweep = Sweep(path, jobs, launcher, plans[0].code_folders, definition, command)
    codes = [*launcher_code(launcher), *(code for config in _configs(sweep) for code in named_code(config))]
    if not codes:
        sweep.code_folders = []
    name_code(codes)
    remember(codes)
    with locked(path):
        if (path / SWEEP_FILE).is_file():
            sweep = repeat.continued(Sweep.open(path), sweep)
            _admit(sweep)
        config = composer.config_for_callbacks(block.given, settings, job=0)
        with notifying_of_sweep(config, path) if config else nullcontext():
            _run(sweep, config.hydra if config else None)
    return path


def resume_sweep(path: Path, arguments: list[str]) -> None:
    launcher, sweeper, rest = _split_hydra(arguments)
    with locked(path):
        sweep = Sweep.open(path)
        if any(key_of(parse(each)) == "seed" for each in rest):
            raise UsageError(f"a resume adds no jobs, and changes no job's seed.\n{_way_to_grow(sweep, rest)}")
        given = assignments(rest, _way_to_grow(sweep, rest))
        sweep.find_damage()
        is_replaced = any(each.startswith("hydra/launcher=") for each in launcher)
        sweep.launcher = launcher if is_replaced else sweep.launcher + launcher
        name_code([*launcher_code(launcher), *named_code(override_layer(given).values)])
        _admit(sweep)
        check_launcher(sweep.launcher)
        remember(launcher_code(launcher))
        if sweep.search:
            search.adjust(sweep.search, sweeper, given)
        elif sweeper:
            raise UsageError(f"{next(iter(sweeper))} doesn't apply: this sweep is no search.")
        _refuse_swept(sweep, given)
        reasons = [reason for job in sweep.intact_jobs if given and (reason := _apply(sweep, job, given))]
        if reasons and not sweep.search and not _unfinished(sweep):
            raise UsageError(f"no job would go on. {reasons[0]}")
        if sweep.command is not None:
            sweep.command += arguments
        _run(sweep)


def _configs(sweep: Sweep) -> list[keys.Tree]:
    """All settings, and parts of settings, that sweep.json may give a job."""
    configs = [each for job in sweep.jobs for each in (job.config, override_layer(job.pending).values)]
    if sweep.search:
        tried = [trial["params"] for trial in sweep.search.get("trials", [])]
        ranges = [key for key, dimension in sweep.search["space"].items() if "choices" not in dimension]
        configs += search.extreme_configs(sweep.search)
        configs += [override_layer({key: params.get(key) for key in ranges}).values for params in tried]
        configs.append(sweep.search["config"])
    return configs


def _admit(sweep: Sweep) -> None:
    """The sweep may be someone else's."""
    folders = map(sweep.run_folder, sweep.intact_jobs)
    configs = [resolve(stored_layers(folder.config())) for folder in folders if folder.holds_run()] + _configs(sweep)
    Stored.at(sweep.path).admit(
        [*launcher_code(sweep.launcher), *(code for each in configs for code in named_code(each))]
    )


def _split_hydra(arguments: list[str]) -> tuple[list[str], dict[str, Any], list[str]]:
    """The launcher's overrides, the sweeper's settings, and all else."""
    groups: dict[str, list[str]] = {"launcher": [], "sweeper": [], "": []}
    for argument in arguments:
        key = argument.lstrip("+").partition("=")[0].replace("/", ".").split(".")
        section = "".join(key[1:2]) if key[0] == "hydra" else ""
        if section not in groups:
            raise UsageError(f"{argument}: a resume can change only Hydra's launcher and sweeper.")
        groups[section].append(argument)
    assignments(groups["launcher"])  # which refuses a literal secret
    return groups["launcher"], assignments(groups["sweeper"]), groups[""]


def _way_to_grow(sweep: Sweep, arguments: list[str]) -> str:
    """For a resume that is given several values, or seeds."""
    if sweep.search:
        return "A search's ranges and seeds can't change. Start another search."
    seeds = [each for each in arguments if each.startswith("seed=")]
    if sweep.command is None:  # With today's defaults, its command might give other settings.
        command = ["rlrun", "-m", f"--config-path={sweep.path / sweep.jobs[0].folder}", *arguments]
        return f"To run one job's settings with these values, as a new sweep: {shlex.join(command)}"
    if seeds != arguments:
        return f"To add jobs, repeat the sweep's command with the old and new values, and out={quoted(sweep.path)}"
    return f"To add seeds: {shlex.join(['rlrun', '-m', *sweep.command, *seeds, f'out={sweep.path}'])}"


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
    job.origins = origins.updated(job.origins, [key for key in keys.flatten(job.config) if keys.is_under(key, given)])
    changed = changes(old, new)
    reason = without_effect(folder, new, changed) if changed and folder.holds_run() else None
    job.pending = {} if reason else changed
    return reason


def _run(sweep: Sweep, hydra_node: DictConfig | None = None) -> None:
    sweep.save()
    if launcher_name(sweep.launcher) == "basic" and cores() > 1 and (sweep.search or len(_unfinished(sweep)) > 1):
        log.info("The jobs run one at a time. To use all %d cores, add hydra/launcher=joblib.", cores())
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
    from rlrun.sweeps import trials  # It imports Optuna, which is an extra.

    runner = trials.SearchRunner(sweep, hydra_node)
    try:
        with progress.showing_progress(sweep):
            runner.run()
            trials.confirm(runner)
    finally:
        trials.report(runner)


def _print_next_steps(sweep: Sweep) -> None:
    log.info("\n  Compare   rlrun compare %s out=report.html", quoted(sweep.path))
    if any(sweep.status(job) != "finished" for job in sweep.jobs):
        log.info("  Continue  rlrun resume %s", quoted(sweep.path))
    if any(sweep.path.glob("*/wandb/offline-run-*")):
        log.info("  W&B       wandb sync %s/*/wandb/offline-run-*", quoted(sweep.path))
