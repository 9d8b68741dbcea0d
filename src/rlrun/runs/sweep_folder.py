"""A sweep's folder: `sweep.json`, and one run folder for each job."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from rlrun.compose.migration import migrate
from rlrun.config.keys import Tree, flatten
from rlrun.config.origins import Origins
from rlrun.errors import UsageError
from rlrun.runs.files import read_json, write_json
from rlrun.runs.folder import SWEEP_FILE, RunFolder

AS_YAML = "_yaml_"


@dataclass
class Job:
    """One run of a sweep."""

    folder: str
    name: str
    group: str
    config: Tree  # resolved, so that a job that starts later is unaffected by later presets
    pending: dict[str, Any] = field(default_factory=dict)  # changes to `config` that its folder has yet to take
    origins: Origins | None = None  # of its values; older sweeps have none


@dataclass
class Sweep:
    """The contents of `sweep.json`."""

    path: Path
    jobs: list[Job]
    launcher: list[str]  # the overrides that choose and set up Hydra's launcher
    code_folders: list[str]
    search: dict[str, Any] | None = None  # for Optuna, whose jobs are added trial by trial
    command: list[str] | None = None  # its arguments, apart from `seed` and the folder
    errors: dict[str, str] = field(default_factory=dict)  # by folder, for jobs that failed without a summary
    damaged: dict[str, str] = field(default_factory=dict)  # by folder: which of its files can't be read. Not stored.

    @staticmethod
    def open(path: Path) -> "Sweep":
        document = read_json(path / SWEEP_FILE)
        document.pop("format_version", None)
        try:
            document = _from_json(document)
            sweep = Sweep(path, [Job(**job) for job in document.pop("jobs")], **document)
        except (KeyError, TypeError, AttributeError, yaml.YAMLError) as error:
            raise UsageError(f"{path / SWEEP_FILE} does not describe a sweep: {error}.") from error
        if any(job.folder.startswith(".") or Path(job.folder).name != job.folder for job in sweep.jobs):
            raise UsageError(f"{path / SWEEP_FILE} names a job outside the sweep's folder.")
        return sweep

    def save(self) -> None:
        for job in self.jobs:
            job.pending = self.pending(job)
        document = {key: value for key, value in vars(self).items() if key not in ("path", "damaged")}
        document["jobs"] = [vars(job) for job in self.jobs]
        write_json(self.path / SWEEP_FILE, _to_json(document))

    def run_folder(self, job: Job) -> RunFolder:
        return RunFolder(self.path / job.folder)

    @property
    def intact_jobs(self) -> list[Job]:
        return [job for job in self.jobs if job.folder not in self.damaged]

    def error_of(self, job: Job) -> str | None:
        return self.damaged.get(job.folder) or self.errors.get(job.folder) or self.summary(job).get("error")

    def find_damage(self) -> None:
        """Set aside the jobs whose files can't be read, so that the others can go on."""
        for job in self.jobs:
            folder = self.run_folder(job)
            try:
                if folder.config_file.exists() or folder.checkpoints.exists():
                    migrate(RunFolder.open(folder.path).config(), folder.config_file)
            except UsageError as error:
                self.damaged[job.folder] = str(error)

    def pending(self, job: Job) -> dict[str, Any]:
        """Only keys that the sweep changed count, so that it never undoes a resume of the job on its own."""
        folder = self.run_folder(job)
        if job.folder in self.damaged:
            return job.pending
        if not (job.pending and folder.holds_run()):
            return {}
        taken = flatten(folder.config())
        pending = {key: value for key, value in job.pending.items() if taken.get(key) != value}
        if "steps" in pending and pending["steps"] <= folder.summary()["step"]:
            del pending["steps"]
        return pending

    def summary(self, job: Job) -> dict[str, Any]:
        if job.folder in self.damaged:
            return {"status": "failed", "error": self.damaged[job.folder]}
        if self.run_folder(job).holds_run():
            summary = self.run_folder(job).summary()
            is_extended = summary["status"] == "finished" and self.pending(job).keys() & {"steps", "stop_at_return"}
            return summary | {"status": "interrupted"} if is_extended else summary
        if job.folder in self.errors:
            return {"status": "failed", "error": self.errors[job.folder]}
        return {"status": "not started"}

    def status(self, job: Job) -> str:
        return self.summary(job)["status"]


def _to_json(value: Any) -> Any:
    """JSON has no infinity and no keys but text, so such values are written as YAML."""
    if isinstance(value, list):
        return [_to_json(each) for each in value]
    if isinstance(value, dict) and all(isinstance(key, str) and key != AS_YAML for key in value):
        return {key: _to_json(each) for key, each in value.items()}
    if isinstance(value, dict) or (isinstance(value, float) and math.isinf(value)):
        return {AS_YAML: yaml.safe_dump(value, sort_keys=False)}
    return value


def _from_json(value: Any) -> Any:
    if isinstance(value, list):
        return [_from_json(each) for each in value]
    if isinstance(value, dict):
        if AS_YAML in value:
            return yaml.safe_load(value[AS_YAML])
        return {key: _from_json(each) for key, each in value.items()}
    return value
