"""Writing files so that a crash or a full disk never leaves half of one."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from rlrun.config.reading import read_text
from rlrun.errors import RunError, UsageError
from rlrun.runs.heartbeat import is_locked

FORMAT_VERSION = 1


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)  # In someone else's run it may be a link to any file.
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise RunError(f"could not write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):  # A read-only folder refuses even this.
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def write_output(path: Path, content: bytes, key: str = "out") -> None:
    """A file that the user asked for with that key."""
    require_writable(path, key)
    with replacing(path) as file:
        file.write(content)


def require_writable(path: Path, key: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            path.open("ab").close()  # Replacing a file would ignore that it is read-only.
        TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise UsageError(f"can't write {path}: {error.strerror}. Choose another place with {key}=.") from error


def write_json(path: Path, document: dict[str, Any]) -> None:
    write_text(path, json.dumps({"format_version": FORMAT_VERSION} | document, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}, line {error.lineno}: invalid JSON: {error.msg}.") from error
    if not isinstance(document, dict):
        raise UsageError(f"{path}, line 1: expected a JSON object.")
    require_known_format(document, path)
    return document


def require_known_format(document: dict[str, Any], path: Path) -> None:
    version = document.get("format_version", FORMAT_VERSION)
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format version {version}, and this rlrun reads versions up to {FORMAT_VERSION}.\n"
            "A newer rlrun wrote it: upgrade to open it."
        )


def require_unused(folder: Path) -> None:
    """Refuse a folder that holds anything but hidden files and a scheduler's logs."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"out={folder} is a file, not a folder.")
    for name in ("config.yaml", "summary.json"):
        if any(folder.glob("checkpoints/step-*.pt")) and not (folder / name).exists():
            raise UsageError(
                f"{folder} holds a run, but {folder / name} is missing. Restore it, or choose another out=."
            )
    for path in folder.glob("[!.]*"):
        # A lone summary is what a kill leaves in the moment between a new run's first two files.
        is_leftover = path.name == "summary.json" and '"step": 0,' in read_text(path)
        if path.suffix not in (".out", ".err", ".log") and not is_leftover:
            raise UsageError(f"{folder} already holds other files, such as {path.name}. Choose another out=.")


def new_folder(stem: Path) -> Path:
    """Create `stem`, or `stem-2` and so on if that is taken, even by a process starting at the same moment."""
    path, number = stem, 1
    while True:
        try:
            path.mkdir(parents=True)
            return path
        except FileExistsError:
            number += 1
            path = stem.with_name(f"{stem.name}-{number}")
        except OSError as error:
            raise UsageError(f"can't create {path}: {error.strerror}. Choose another place with out=.") from error


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create a folder if need be, and be its only writer. The system frees the lock if the process dies."""
    lock = FileLock(folder / ".lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for link in filter(Path.is_symlink, [folder / "train.log", *folder.glob(".*")]):
            if not link.is_dir():  # Such files are written in place, and a link may lead to any of the user's.
                link.unlink()
        lock.acquire(timeout=0.2)  # `rlrun status` holds it for an instant.
    except Timeout:
        message = f"{folder} is in use: another process is writing to it."
        if is_locked(folder) is None:
            message += f"\nOr it was killed, as locks here outlast their process. If so, delete {lock.lock_file}"
        raise UsageError(message) from None
    except OSError as error:
        raise UsageError(f"can't write to {folder}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()
