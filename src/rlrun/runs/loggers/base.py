"""The logger interface, and the logger that every run has."""

from pathlib import Path
from typing import Any

from rlrun.runs.folder import Row, RunFolder


class Logger:
    """A destination for a run's results. It ignores the kinds whose methods it doesn't override."""

    label = ""
    hint: str | None = None  # for the closing summary: where to see the results, or the command that shows them

    def open(self, logged_step: int) -> None:
        """Start, or continue after the row of `logged_step`. Any later steps will be taken again."""

    def write_row(self, row: Row) -> None:
        """Metrics by name, with their `step`."""

    def write_picture(self, name: str, step: int, path: Path) -> None:
        """A PNG file."""

    def write_video(self, step: int, path: Path) -> None:
        """An MP4 file."""

    def write_policy(self, path: Path) -> None:
        """The final policy's checkpoint."""

    def close(self, summary: dict[str, Any], exit_code: int) -> None:
        """The exit code is 128 + N after signal N."""


class MetricsFile(Logger):
    """`metrics.jsonl`, in which no step is repeated."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder

    def open(self, logged_step: int) -> None:
        self.folder.rewind_metrics(logged_step)

    def write_row(self, row: Row) -> None:
        self.folder.append_metrics(row)
