"""The callbacks of `hydra.callbacks`, called as `@hydra.main` would call them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

from hydra.core.utils import JobReturn, JobStatus
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, read_write

from rlrun.compose.internals import Callbacks
from rlrun.errors import UsageError
from rlrun.runs.folder import RunFolder


def instantiate_callbacks(config: DictConfig) -> Callbacks:
    try:
        return Callbacks(config)
    except HydraException as error:
        raise UsageError(f"hydra.callbacks: {' '.join(str(error).splitlines()[:2])}") from error


@contextmanager
def notifying_of_sweep(config: DictConfig, folder: Path) -> Iterator[None]:
    callbacks = instantiate_callbacks(config)
    config.hydra.sweep.dir = str(folder)
    callbacks.on_multirun_start(config=config, config_name=None)
    try:
        yield
    finally:
        callbacks.on_multirun_end(config=config, config_name=None)


@contextmanager
def notifying_of_job(config: DictConfig | None) -> Iterator[Callable[[Path], None]]:
    """Gives the function to call once the run has its folder. The job's return value is its evaluation return."""
    if config is None:
        yield lambda folder: None
        return
    config, outcome = deepcopy(config), JobReturn()
    callbacks, is_single = instantiate_callbacks(config), config.hydra.mode == RunMode.RUN
    started: list[Path] = []

    def start(folder: Path) -> None:
        started.append(folder)
        with read_write(config.hydra):
            config.hydra.runtime.output_dir = str(folder.absolute())
            config.hydra.run.dir, config.hydra.sweep.subdir = str(folder), folder.name
        if is_single:
            callbacks.on_run_start(config=config, config_name=None)
        callbacks.on_job_start(config=config, task_function=start)

    try:
        yield start
        outcome.status = JobStatus.COMPLETED
        outcome.return_value = RunFolder(started[0]).summary()["eval_return"] if started else None
    except BaseException as error:
        outcome.status, outcome.return_value = JobStatus.FAILED, error
        raise
    finally:
        if started:
            outcome.cfg = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
            outcome.hydra_cfg, outcome.overrides = OmegaConf.masked_copy(config, "hydra"), config.hydra.overrides.task
            outcome.working_dir, outcome.task_name = str(Path.cwd()), config.hydra.job.name
            callbacks.on_job_end(config=config, job_return=outcome)
            if is_single:
                callbacks.on_run_end(config=config, config_name=None, job_return=outcome)
