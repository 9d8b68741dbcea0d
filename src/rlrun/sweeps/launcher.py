"""Handing jobs to one of Hydra's launchers."""

import logging
import shutil
from concurrent.futures import BrokenExecutor
from types import FrameType
from uuid import uuid4

from hydra.core.config_loader import ConfigLoader
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.core.utils import JobStatus
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from rlrun.compose.hydra_block import HydraBlock
from rlrun.compose.internals import Callbacks, outcome_of
from rlrun.compose.overrides import for_hydra, quote
from rlrun.compose.session import hydra_session, refusing_hydra_errors
from rlrun.config import keys, secrets
from rlrun.envs.factories import Parcel
from rlrun.errors import Stopped, UsageError
from rlrun.runs.sweep_folder import Job, Sweep
from rlrun.sweeps import backends
from rlrun.sweeps.job import StopFile, Task
from rlrun.system.signals import StopRequest, handling_signals

log = logging.getLogger(__name__)

# rlrun makes the folders and the logs, so Hydra is to make none.
_QUIET = ["hydra/hydra_logging=none", "hydra/job_logging=none", "hydra.output_subdir=null", "hydra.job.chdir=false"]


def launcher_overrides(block: HydraBlock) -> list[str]:
    """The launcher and its settings, from files or arguments, in the form that sweep.json keeps for a resume."""
    choice = block.node.runtime.choices["hydra/launcher"]
    name = backends.NAMES.get(str(block.node.launcher.get("_target_")).rpartition(".")[2], choice)
    overrides = [] if name == "basic" else [f"hydra/launcher={name}"]
    for key, value in block.users_values.items():
        if keys.is_under(key, ["hydra.launcher", "hydra.job.env_set"]):
            # What refers to Hydra's own node is known only at the launch.
            is_known = "${" in str(value) and "${hydra" not in str(value)
            value = block.select(key) if is_known else value
            if backends.is_submitit(name) and key.startswith("hydra.launcher") and secrets.has_reference(value):
                raise UsageError(f"{key}: submitit would store this secret. Jobs inherit your variables, so use $NAME.")
            overrides.append(for_hydra(key, value, "++"))
    return overrides


def check_launcher(overrides: list[str]) -> None:
    secrets.reveal(overrides)  # which refuses a variable that is not set
    with hydra_session() as loader:
        _hydra_config(loader, overrides)


def run_jobs(sweep: Sweep, jobs: list[Job], hydra_node: DictConfig | None = None) -> None:
    """Run each job to its end, whatever becomes of the others. Raises `Stopped` after a signal.

    `hydra_node` is given if it has callbacks.
    """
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
                _launch(sweep, batch, hydra_node)
            except BrokenExecutor:
                batches = _after_crash(sweep, batch) + batches if not stop_file.read() else []
    sweep.save()
    if signal_number := stop_file.read() or stop.signal_number:
        raise Stopped(signal_number)


def _launch(sweep: Sweep, jobs: list[Job], hydra_node: DictConfig | None) -> None:
    path, name = sweep.path.absolute(), backends.launcher_name(sweep.launcher)
    with hydra_session() as loader:
        config = _hydra_config(loader, [*sweep.launcher, f"hydra.sweep.dir={quote(str(path))}", "hydra.sweep.subdir=."])
        side_by_side = backends.side_by_side(name, config.hydra.launcher, len(jobs))
        envs = {env_id: Parcel.of(env_id) for env_id in {job.config["env"]["id"] for job in jobs}}
        variables = backends.overwritten_variables(name, config.hydra)
        task = Task(path, jobs, sweep.code_folders, side_by_side, name, hydra_node, envs, variables)
        launcher = Plugins.instance().instantiate_launcher(HydraContext(loader, Callbacks()), task, config)
        size = backends.batch_size(name, len(jobs), side_by_side)
        with backends.launching(name, config.hydra.launcher):
            for first in range(0, len(jobs), size):
                if StopFile(path).read():
                    break
                batch = jobs[first : first + size]
                results = launcher.launch([[f"job={first + index}"] for index in range(len(batch))], first)
                for job, result in zip(batch, results, strict=True):
                    sweep.errors.pop(job.folder, None)
                    if error := outcome_of(result):
                        is_completed = result.status is JobStatus.COMPLETED
                        sweep.errors[job.folder] = error if is_completed else f"the launcher gave up: {error}"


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


def _hydra_config(loader: ConfigLoader, overrides: list[str]) -> DictConfig:
    ConfigStore.instance().store(name="rlrun_job", node={"job": 0})
    name = backends.launcher_name(overrides)
    if name == "ray_aws":
        raise UsageError("hydra/launcher=ray_aws would leave the runs on machines that it then shuts down. Use ray.")
    if name == "submitit_slurm" and not shutil.which("sbatch"):
        raise UsageError("hydra/launcher=submitit_slurm needs Slurm's sbatch. To try it here, use submitit_local.")
    overrides = [*backends.DEFAULTS.get(name, []), *overrides]
    if backends.is_submitit(name):  # It unpickles any result that it finds there, which must not come with the sweep.
        overrides.insert(0, f"hydra.launcher.submitit_folder='${{hydra.sweep.dir}}/.submitit/%j-{uuid4().hex[:12]}'")
    with refusing_hydra_errors():
        config = loader.load_configuration("rlrun_job", [*_QUIET, *overrides], RunMode.MULTIRUN)
    if "_target_" in " ".join(overrides) or config.hydra.launcher.get("n_jobs") == 0:
        raise UsageError("the launcher's settings can hold no _target_, and n_jobs can't be 0.")
    return config
