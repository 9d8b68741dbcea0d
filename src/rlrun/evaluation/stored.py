"""Each episode's numbers, as a run keeps them under `evaluations/`. Reading them needs no torch."""

import glob
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from rlrun.errors import UsageError
from rlrun.runs.files import read_json, write_json, write_text
from rlrun.runs.folder import RunFolder

FINAL, BEST = "final", "best"  # A run stores these itself: its last policy, and best.pt.


@dataclass(frozen=True)
class StoredEvaluation:
    """One policy's test episodes. Episode N is the same episode in every evaluation that has the same `seed`."""

    name: str
    settings: dict[str, Any]  # the flat overrides that this evaluation was given
    seed: int | None  # `eval.seed`; None where the episodes follow the run's own seed
    step: int
    episodes: list[dict[str, float]]
    steps_file: Path | None = None  # the first episode, a row for each step


_CHECKED = TypeAdapter(StoredEvaluation)


def read_evaluations(folder: RunFolder, name: str = FINAL) -> list[StoredEvaluation]:
    """Several after `rlrun eval -m`, and none if nothing is stored under that name."""
    path = _folder(folder) / f"{name}.json"
    if not path.is_file():
        return []
    try:
        return [
            _CHECKED.validate_python({**each, "name": name, "steps_file": _steps_file(path, number)})
            for number, each in enumerate(read_json(path)["evaluations"])
        ]
    except (KeyError, TypeError, ValidationError) as error:
        raise UsageError(f"{path} is damaged: it lacks an evaluation's episodes or settings.") from error


def evaluation_names(folder: RunFolder) -> list[str]:
    return sorted(path.stem for path in _folder(folder).glob("*.json"))


def write_evaluations(
    folder: RunFolder, name: str, evaluations: Sequence[StoredEvaluation], steps: Sequence[str | None] = ()
) -> None:
    """They replace all that was stored under that name. `steps` has the text of each one's `steps_file`."""
    path = _folder(folder) / f"{name}.json"
    for old in path.parent.glob(f"{glob.escape(name)}.steps-*.csv"):
        old.unlink()
    if not evaluations:
        path.unlink(missing_ok=True)
        return
    with suppress(OSError):  # Writing says what is wrong.
        path.parent.mkdir(exist_ok=True)
    for number, text in enumerate(steps):
        if text:
            write_text(path.with_suffix(f".steps-{number}.csv"), text)
    fields = ("settings", "seed", "step", "episodes")
    write_json(path, {"evaluations": [{field: getattr(each, field) for field in fields} for each in evaluations]})


def _steps_file(path: Path, number: int) -> Path | None:
    file = path.with_suffix(f".steps-{number}.csv")
    return file if file.is_file() else None


def _folder(folder: RunFolder) -> Path:
    return folder.path / "evaluations"
