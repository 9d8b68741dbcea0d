"""A sweep's folder: `sweep.json`, and one run folder for each job."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rlrun.config.keys import Tree
from rlrun.errors import UsageError
from rlrun.runs.files import read_json, write_json
from rlrun.runs.folder import SWEEP_FILE, RunFolder


@dataclass
class Job:
    folder: str
    name: str
    group: str
    config: Tree  # resolved, so that a job that starts later is unaffected by later presets


@dataclass
class Sweep:
    path: Path
    jobs: list[Job]
    launcher: list[str]  # the overrides that choose and set up Hydra's launcher
    code_folders: list[str]
    search: dict[str, Any] | None = None  # for Optuna, whose jobs are added trial by trial
    errors: dict[str, str] = field(default_factory=dict)  # by folder, for jobs that failed without a summary

    @staticmethod
    def open(path: Path) -> "Sweep":
        document = read_json(path / SWEEP_FILE)
        document.pop("format_version", None)
        try:
            sweep = Sweep(path, [Job(**job) for job in document.pop("jobs")], **document)
        except (KeyError, TypeError) as error:
            raise UsageError(f"{path / SWEEP_FILE} does not describe a sweep: {error}.") from error
        if any(job.folder.startswith(".") or Path(job.folder).name != job.folder for job in sweep.jobs):
            raise UsageError(f"{path / SWEEP_FILE} names a job outside the sweep's folder.")
        return sweep

    def save(self) -> None:
        write_json(self.path / SWEEP_FILE, {key: value for key, value in asdict(self).items() if key != "path"})

    def run_folder(self, job: Job) -> RunFolder:
        return RunFolder(self.path / job.folder)

    def summary(self, job: Job) -> dict[str, Any]:
        if self.run_folder(job).holds_run():
            return self.run_folder(job).summary()
        if job.folder in self.errors:
            return {"status": "failed", "error": self.errors[job.folder]}
        return {"status": "not started"}

    def status(self, job: Job) -> str:
        return self.summary(job)["status"]
