"""Finding runs and sweeps, and reading them without their code or torch."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlrun.compose.migration import migrate
from rlrun.config.keys import Tree
from rlrun.config.reading import read_one_of_many
from rlrun.errors import UsageError
from rlrun.runs.folder import SWEEP_FILE, RunFolder
from rlrun.runs.sweep_folder import Sweep

STORED_STATUSES = ("running", "finished", "interrupted", "failed")


@dataclass
class Found:
    """What some folders hold. A run or sweep that several paths lead to counts once."""

    runs: list[RunFolder] = field(default_factory=list)
    sweeps: list[Sweep] = field(default_factory=list)
    unreadable: dict[Path, str] = field(default_factory=dict)  # folders that can't be searched, with the reasons
    empty: list[Path] = field(default_factory=list)  # those of the given folders that hold nothing
    visited: dict[Path, bool] = field(default_factory=dict)  # resolved folders, and whether they hold anything


def find(folders: list[Path]) -> Found:
    found = Found()
    for folder in folders:
        if not folder.is_dir():
            raise UsageError(f"{folder} is not a folder.")
        if not _search(folder, folder.resolve(), found):
            found.empty.append(folder)
    return found


def is_run(folder: RunFolder) -> bool:
    """Even a damaged one. A config.yaml alone is not enough, as users keep their own in folders."""
    has_begun = folder.config_file.is_file() and folder.log_file.is_file()
    return has_begun or folder.summary_file.is_file() or folder.metrics_file.is_file()


def read_summary(folder: RunFolder) -> dict[str, Any]:
    summary = folder.summary()
    for key in ("step", "seconds"):
        if not isinstance(summary.get(key), int | float):
            raise UsageError(f"{folder.summary_file} is damaged: it lacks {key}.")
    if summary.get("status") not in STORED_STATUSES:
        raise UsageError(f"{folder.summary_file} is damaged: it lacks status.")
    return summary


def read_config(folder: RunFolder) -> Tree:
    config = migrate(read_one_of_many(folder.config_file), folder.config_file)
    if not isinstance(config["env"].get("id"), str) or not isinstance(config.get("seed"), int):
        raise UsageError(f"{folder.config_file} is damaged: it lacks env.id or seed.")
    return config


def _search(folder: Path, resolved: Path, found: Found) -> bool:
    """Whether the folder holds anything."""
    if resolved not in found.visited:
        found.visited[resolved] = False  # until it is known, in case a link leads back here
        try:
            found.visited[resolved] = _search_once(folder, resolved, found)
        except (UsageError, OSError) as error:
            reason = f"can't read {folder}: {error.strerror}." if isinstance(error, OSError) else str(error)
            found.visited[resolved], found.unreadable[folder] = True, reason
    return found.visited[resolved]


def _search_once(folder: Path, resolved: Path, found: Found) -> bool:
    if is_run(run := RunFolder(folder)):
        found.runs.append(run)
        return True
    holds_any = False
    for child in sorted(folder.iterdir()):
        if child.is_dir() and not child.name.startswith("."):
            target = child.resolve() if child.is_symlink() else resolved / child.name
            if not resolved.is_relative_to(target):  # a link to a folder above
                holds_any |= _search(child, target, found)
    if is_sweep := (folder / SWEEP_FILE).is_file():
        found.sweeps.append(Sweep.open(folder))
    return holds_any or is_sweep
