"""Reading a metrics file of any length in little memory."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rlrun.errors import UsageError

Row = dict[str, float]

BLOCK_BYTES = 16_384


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
