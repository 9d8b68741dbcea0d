"""Where a run's metrics and pictures go: its metrics file, W&B and TensorBoard."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlrun.config.schema import Settings
from rlrun.runs.folder import Row, RunFolder
from rlrun.runs.loggers.base import Logger, MetricsFile
from rlrun.runs.loggers.tensorboard import TensorBoardLogger
from rlrun.runs.loggers.wandb import WandbLogger
from rlrun.system.signals import StopRequest

log = logging.getLogger(__name__)


class Loggers(Logger):
    """All the loggers of a run, as one. Only a failure to write the metrics file stops the run."""

    def __init__(self, settings: Settings, folder: RunFolder, stop: StopRequest, in_sweep: bool) -> None:
        self.wanted = [MetricsFile(folder), WandbLogger(settings, folder, stop, in_sweep)]
        if settings.tensorboard:
            self.wanted.append(TensorBoardLogger(folder))
        self.opened: list[Logger] = []
        self.failed: list[Logger] = []  # They are still closed, to keep what they have.

    def open(self, logged_step: int) -> None:
        for logger in self.wanted:
            with _tolerating(logger, "could not start, so the run goes on without it"):
                logger.open(logged_step)
                self.opened.append(logger)

    def write_row(self, row: Row) -> None:
        for logger in self._working():
            with _tolerating(logger, "failed, so the run goes on without it", self.failed):
                logger.write_row(row)

    def write_picture(self, name: str, step: int, path: Path) -> None:
        for logger in self._working():
            with _tolerating(logger, "did not take the picture"):
                logger.write_picture(name, step, path)

    def write_video(self, step: int, path: Path) -> None:
        for logger in self._working():
            with _tolerating(logger, "did not take the video"):
                logger.write_video(step, path)

    def write_policy(self, path: Path) -> None:
        for logger in self._working():
            with _tolerating(logger, "did not take the policy"):
                logger.write_policy(path)

    def close(self, summary: dict[str, Any], exit_code: int) -> None:
        for logger in self.opened:
            with _tolerating(logger, "could not finish the run"):
                logger.close(summary, exit_code)

    def hints(self) -> dict[str, str | None]:
        return {logger.label: logger.hint for logger in self.opened}

    def _working(self) -> list[Logger]:
        return [logger for logger in self.opened if logger not in self.failed]


@contextmanager
def _tolerating(logger: Logger, consequence: str, failed: list[Logger] | None = None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(logger, MetricsFile):
            raise
        log.warning("%s %s: %s", logger.label, consequence, error)
        if failed is not None:
            failed.append(logger)
