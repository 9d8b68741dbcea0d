"""The callbacks of `hydra.callbacks`, called as `@hydra.main` would call them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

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


class JobNotifier:
    """One of rlrun's own callbacks, so Hydra's hear of a job only once it is accepted and has its folder."""

    def __init__(self, config: DictConfig) -> None:
        self.config, self.callbacks = deepcopy(config), instantiate_callbacks(config)
        self.is_single = config.hydra.mode == RunMode.RUN
        self.folder: Path | None = None

    def on_start(self, run: Any) -> None:
        config, self.folder = self.config, run.folder
        config.hydra.runtime.output_dir = config.hydra.run.dir = str(run.folder.absolute())
        config.hydra.sweep.subdir = run.folder.name
        if self.is_single:
            self.callbacks.on_run_start(config=config, config_name=None)
        self.callbacks.on_job_start(config=config, task_function=self.on_start)

    def finish(self, error: BaseException | None) -> None:
        """The job's return value is its evaluation return."""
        if self.folder is None:
            return
        config = self.config
        outcome = JobReturn(
            overrides=config.hydra.overrides.task,
            cfg=OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"]),
            hydra_cfg=OmegaConf.masked_copy(config, "hydra"),
            working_dir=str(Path.cwd()),
            task_name=config.hydra.job.name,
            status=JobStatus.FAILED if error else JobStatus.COMPLETED,
        )
        outcome.return_value = error or RunFolder(self.folder).summary()["eval_return"]
        self.callbacks.on_job_end(config=config, job_return=outcome)
        if self.is_single:
            self.callbacks.on_run_end(config=config, config_name=None, job_return=outcome)


@contextmanager
def notifying_of_job(config: DictConfig | None) -> Iterator[list[JobNotifier]]:
    """Gives the callbacks to add to the run's own."""
    notifiers = [JobNotifier(config)] if config else []
    try:
        yield notifiers
    finally:
        for notifier in notifiers:
            notifier.finish(sys.exception())
