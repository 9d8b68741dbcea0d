"""A run's folder, and the text files in it."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlrun.config.keys import Tree, folder_name
from rlrun.config.reading import read_yaml, to_yaml
from rlrun.errors import RunError, UsageError
from rlrun.runs.files import read_json, replacing, write_json, write_text

SWEEP_FILE = "sweep.json"
Row = dict[str, float]

BLOCK_BYTES = 16_384


class RunFolder:
    """Reads and writes a run's config, summary and metrics."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_file = path / "config.yaml"
        self.summary_file = path / "summary.json"
        self.metrics_file = path / "metrics.jsonl"
        self.log_file = path / "train.log"
        self.checkpoints = path / "checkpoints"
        self.videos = path / "videos"
        self.pictures = path / "pictures"

    @staticmethod
    def open(path: str | Path) -> "RunFolder":
        folder = RunFolder(Path(path).expanduser())
        if (folder.path / SWEEP_FILE).is_file():
            raise UsageError(f"{path} is a sweep. Name one of the runs inside it.")
        if not folder.holds_run():
            missing = [each.name for each in (folder.config_file, folder.summary_file) if not each.is_file()]
            problem = f"has no {' and '.join(missing)}" if folder.path.is_dir() else "is not a folder"
            raise UsageError(f"{path} is not a run: it {problem}.")
        folder.summary()  # refuses a newer format before anything else is read
        return folder

    def holds_run(self) -> bool:
        return self.config_file.is_file() and self.summary_file.is_file()

    def create(self, config: Tree, summary: dict[str, Any]) -> None:
        self.write_summary(summary)
        self.write_config(config)

    def config(self) -> Tree:
        return read_yaml(self.config_file)

    def write_config(self, config: Tree) -> None:
        # Without `out`, the folder can be moved and the file run again.
        origins = (self.summary().get("origins") or {}) | {"out": ""}
        write_text(self.config_file, to_yaml(config | {"out": None}, origins))

    def summary(self) -> dict[str, Any]:
        summary = read_json(self.summary_file)
        for key, kind in {"status": str, "step": int}.items():
            if not isinstance(summary.get(key), kind):
                raise UsageError(f"{self.summary_file} is damaged: it lacks the run's {key}.")
        return summary

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_json(self.summary_file, summary)

    def update_summary(self, **changes: Any) -> None:
        self.write_summary(self.summary() | changes)

    def metrics(self) -> list[Row]:
        return list(read_rows(self.metrics_file))

    def append_metrics(self, row: Row) -> None:
        try:
            with self.metrics_file.open("a") as file:
                file.write(json.dumps(row) + "\n")
        except OSError as error:
            raise RunError(f"could not write {self.metrics_file}: {error.strerror}") from error

    def write_picture(self, name: str, step: int, pixels: Any) -> Path:
        from PIL import Image

        path = self.pictures / f"{folder_name(name)}-step-{step:012d}.png"  # The name may hold a key of a Dict.
        self.pictures.mkdir(exist_ok=True)
        with replacing(path) as file:
            Image.fromarray(pixels).save(file, "PNG")
        return path

    def rewind_metrics(self, last_step: int) -> None:
        """Drop the rows of steps that a resumed run will take again."""
        with replacing(self.metrics_file) as file:
            rows = (row for row in read_rows(self.metrics_file) if row["step"] <= last_step)
            file.writelines(f"{json.dumps(row)}\n".encode() for row in rows)


def read_rows(path: Path) -> Iterator[Row]:
    """Every whole row. The last line may be torn, by a kill or by a run that is writing it now."""
    torn_line = None
    try:
        with suppress(FileNotFoundError), path.open(encoding="utf-8-sig", errors="replace") as lines:
            for number, line in enumerate(lines, 1):
                if line.isspace():
                    continue
                if torn_line:
                    raise UsageError(f"{path}, line {torn_line}: not a row of metrics.")
                if row := _parse(line):
                    yield row
                else:
                    torn_line = number
    except OSError as error:
        raise UsageError(f"can't read {path}: {error.strerror}.") from error


def last_row(path: Path, key: str = "step") -> Row:
    """The last whole row that has this key, or an empty one. The file is searched from its end."""
    quoted_key, cut_line = json.dumps(key).encode(), b""
    with suppress(OSError), path.open("rb") as file:
        for end in range(file.seek(0, os.SEEK_END), 0, -BLOCK_BYTES):
            start = file.seek(max(0, end - BLOCK_BYTES))
            lines = (file.read(end - start) + cut_line).split(b"\n")
            cut_line = lines.pop(0) if start else b""
            for line in reversed(lines):
                if quoted_key in line and key in (row := _parse(line)):
                    return row
    return {}


def _parse(line: str | bytes) -> Row:
    try:
        row = json.loads(line)
    except ValueError:
        return {}
    return row if isinstance(row, dict) and isinstance(row.get("step"), int | float) else {}
