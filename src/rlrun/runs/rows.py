"""Reading a metrics file of any length in little memory."""

import json
import mmap
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rlrun.errors import UsageError

Row = dict[str, float]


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
    # An empty file can't be mapped, which is a ValueError.
    with (
        suppress(OSError, ValueError),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text,
    ):
        end = len(text)
        while (found := text.rfind(json.dumps(key).encode(), 0, end)) >= 0:
            end = text.rfind(b"\n", 0, found) + 1
            text.seek(end)
            if key in (row := _parse(text.readline())):
                return row
    return {}


def _parse(line: str | bytes) -> Row:
    try:
        row = json.loads(line)
    except ValueError:
        return {}
    return row if isinstance(row, dict) and isinstance(row.get("step"), int | float) else {}
