"""Handing jobs to one of Hydra's launchers."""

import logging
import os
import shutil
from concurrent.futures import BrokenExecutor
from pathlib import Path
from types import FrameType

from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime, JobStatus, setup_globals
from hydra.errors import HydraException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from rlrun.compose.overrides import quote
from rlrun.errors import Stopped, UsageError, did_you_mean, missing_extra
from rlrun.runs.sweep_folder import Job, Sweep
from rlrun.sweeps import backends
from rlrun.sweeps.job import StopFile, Task
from rlrun.system.signals import StopRequest, handling_signals

log = logging.getLogger(__name__)

# rlrun makes the folders and the logs, so Hydra is to make none.
_QUIET = ["hydra/hydra_logging=none", "hydra/job_logging=none", "hydra.output_subdir=null", "hydra.job.chdir=false"]


def check_launcher(overrides: list[str]) -> None:
    _hydra_config(overrides)


def run_jobs(sweep: Sweep, jobs: list[Job]) -> None:
    """Run each job to its end, whatever becomes of the others. Raises `Stopped` after a signal."""
    stop, stop_file = StopRequest(), StopFile(sweep.path)
    stop_file.path.unlink(missing_ok=True)

    def relay(signal_number: int, frame: FrameType | None) -> None:
        stop_file.write(signal_number)
        stop.handle(signal_number, frame)

    batches = [jobs] if jobs else []
    with handling_signals(relay):
        while batches and not stop_file.read():
            batch = batches.pop(0)
            try:
                _launch(sweep, batch)
            except BrokenExecutor:
                batches = _after_crash(sweep, batch) + batches if not stop_file.read() else []
    sweep.save()
    if signal_number := stop_file.read() or stop.signal_number:
        raise Stopped(signal_number)


def _launch(sweep: Sweep, jobs: list[Job]) -> None:
    path = sweep.path.absolute()
    loader, config = _hydra_config([*sweep.launcher, f"hydra.sweep.dir={quote(str(path))}", "hydra.sweep.subdir=."])
    name, settings = backends.launcher_name(sweep.launcher), config.hydra.launcher
    side_by_side = backends.side_by_side(name, settings, len(jobs))
    task = Task(path, jobs, sweep.code_folders, side_by_side, name, os.getpid(), Path.cwd())
    launcher = Plugins.instance().instantiate_launcher(HydraContext(loader, Callbacks()), task, config)
    with backends.launching(name, settings):
        results = launcher.launch([[f"job={index}"] for index in range(len(jobs))], initial_job_idx=0)
    for job, result in zip(jobs, results, strict=True):
        sweep.errors.pop(job.folder, None)
        is_completed = result.status is JobStatus.COMPLETED
        if error := result.return_value if is_completed else f"the launcher gave up: {result._return_value}":
            sweep.errors[job.folder] = error


def _after_crash(sweep: Sweep, batch: list[Job]) -> list[list[Job]]:
    """A dead worker takes its whole pool along. The jobs that were running go again alone, to find the cause."""
    if len(batch) == 1:
        job, error = batch[0], "its process died"
        log.error("%s: %s.", job.name, error)
        sweep.errors[job.folder] = error
        if sweep.run_folder(job).holds_run():
            sweep.run_folder(job).update_summary(status="failed", error=error)
        return []
    unfinished = [job for job in batch if sweep.status(job) not in ("finished", "failed")]
    suspects = [job for job in unfinished if sweep.status(job) == "running"] or unfinished[:1]
    log.warning("A job's process died. Continuing these one at a time: %s", "; ".join(job.name for job in suspects))
    others = [job for job in unfinished if job not in suspects]
    return [[job] for job in suspects] + ([others] if others else [])


def _hydra_config(overrides: list[str]) -> tuple[ConfigLoaderImpl, DictConfig]:
    setup_globals()
    JobRuntime().set("name", "rlrun")
    ConfigStore.instance().store(name="rlrun_job", node={"job": 0})
    loader = ConfigLoaderImpl(create_config_search_path(None))
    name = backends.launcher_name(overrides)
    # ray_aws would leave the runs on machines that it then shuts down.
    if name not in (known := [each for each in loader.get_group_options("hydra/launcher") if each != "ray_aws"]):
        if name in backends.EXTRAS:
            raise missing_extra(f"hydra/launcher={name}", backends.EXTRAS[name])
        raise UsageError(f"unknown launcher '{name}'.{did_you_mean(name, known)} Known: {', '.join(known)}.")
    if name == "submitit_slurm" and not shutil.which("sbatch"):
        raise UsageError("hydra/launcher=submitit_slurm needs Slurm's sbatch. To try it here, use submitit_local.")
    overrides = [*backends.DEFAULTS.get(name, []), *overrides]
    try:
        config = loader.load_configuration("rlrun_job", [*_QUIET, *overrides], RunMode.MULTIRUN)
    except HydraException as error:
        raise UsageError(f"the launcher's settings: {str(error).splitlines()[0]}") from error
    if "_target_" in " ".join(overrides) or config.hydra.launcher.get("n_jobs") == 0:
        raise UsageError("the launcher's settings can hold no _target_, and n_jobs can't be 0.")
    return loader, config
