"""A run's checkpoints: which are kept, and which is read. Each is plain data, so opening one runs no code."""

import io
import logging
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlrun.errors import RunError, UsageError
from rlrun.experience.ring import Ring
from rlrun.runs.files import FORMAT_VERSION, replacing, require_known_format

log = logging.getLogger(__name__)

Checkpoint = dict[str, Any]

_ARRAY, _ON_GPU = "__ndarray__", "__on_gpu__"
# Tensors under these return to the GPU if they were on one. Only an env or a callback knows where its own belong.
_USERS_STATE = "checkpoint.collector", "checkpoint.callbacks"
Shard = tuple[int, int]  # the id of its first row, and one past its last

SHARD_BYTES = 16_000_000
FEWEST_SHARDS = 16  # of a full buffer, so that the two that each save writes again are a small part of it


class Checkpoints:
    """`step-N.pt` hold whole runs, with the rows in `replay/`. `best.pt` and `policy-N.pt` hold a policy alone."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.best = folder / "best.pt"
        self.shards = ShardFiles(folder / "replay")
        self.kept: dict[Path, set[Shard]] = {}  # the whole checkpoints that are known, oldest first, and their shards

    def save(self, checkpoint: Checkpoint, rows: Ring | None = None, with_rows: bool = True) -> None:
        """The shards go first, so that a checkpoint on the disk never lacks one."""
        path, wanted = self._path("step", checkpoint["step"]), shards_of(rows) if rows and with_rows else []
        if rows and wanted:
            if sum(stop - start for start, stop in self._stored().union(wanted)) > 2 * rows.capacity:
                self._keep(1)  # The buffer turns over so fast that the disk would hold it three times.
            for shard in sorted(set(wanted) - self._stored()):
                self.shards.write(rows, shard)
        write(path, checkpoint | {"pieces": wanted, "rows_added": 0 if rows is None else rows.total})
        self.kept[path] = set(wanted)
        self._keep(2)

    def resume_from(self, checkpoint: Checkpoint, rows: Ring | None, with_rows: bool) -> bool:
        """Take note of what is on the disk, and restore the rows. False if there were some and they aren't."""
        path = self._path("step", checkpoint["step"])
        with suppress(StopIteration, DamagedCheckpoint):
            earlier = next(each for each in self._newest_first("step") if each < path)
            self.kept[earlier] = set(read(earlier)["pieces"])
        self.kept[path] = set(checkpoint["pieces"])
        if rows is not None:
            shards = checkpoint["pieces"] if with_rows else []
            rows.restart(shards[0][0] if shards else checkpoint["rows_added"])
            self.shards.load(rows, shards)
        return bool(rows) or not checkpoint["rows_added"]

    def keep_policy(self, checkpoint: Checkpoint) -> Path:
        path = self._path("policy", checkpoint["step"])
        write(path, checkpoint)
        return path

    def latest(self, device: torch.device | str = "cpu", with_rows: bool = False) -> Checkpoint | None:
        """The newest that is intact, with its replay buffer if `with_rows`. None if there are no checkpoints."""
        intact = self._intact(device)
        newest = next(intact, None)
        if newest is None and self._newest_first("step"):
            raise DamagedCheckpoint(f"every checkpoint in {self.folder} is damaged.")
        if newest is None or not with_rows or self._has_rows(newest):
            return newest
        for older in intact:
            # To go back to before any learning would lose more than the buffer.
            if older["pieces"] and self._has_rows(older):
                return older
        raise DamagedCheckpoint(
            f"the replay buffer in {self.shards.folder} is not whole.\n"
            "To go on without it, resume with checkpoint.replay_buffer=false, which holds until you set it back."
        )

    def choose(self, which: str | int) -> Checkpoint:
        """`last`, `best`, or the step of a kept policy."""
        kept = {int(path.stem.partition("-")[2]): path for path in self._newest_first("policy")}
        if which == "last":
            if checkpoint := self.latest():
                return checkpoint
            raise UsageError(f"there is no checkpoint in {self.folder} yet.")
        if which == "best":
            if self.best.is_file():
                return read(self.best)
            raise UsageError(f"there is no best checkpoint in {self.folder}: the run has not been evaluated yet.")
        if isinstance(which, int) and which in kept:
            return read(kept[which])
        raise UsageError(f"checkpoint={which}: choose from {', '.join(['last', 'best', *map(str, sorted(kept))])}.")

    def _intact(self, device: torch.device | str) -> Iterator[Checkpoint]:
        for path in self._newest_first("step"):
            try:
                yield read(path, device)
            except DamagedCheckpoint as error:
                log.warning("%s Trying the one before.", error)

    def _has_rows(self, checkpoint: Checkpoint) -> bool:
        try:
            self.shards.verify(checkpoint["pieces"])
        except DamagedCheckpoint as error:
            log.warning("%s Trying the one before.", error)
            return False
        return True

    def _stored(self) -> set[Shard]:
        return set().union(*self.kept.values())

    def _keep(self, count: int) -> None:
        """Any other files are older, or are damaged ones that a resume passed over."""
        self.kept = dict(list(self.kept.items())[-count:])
        for path in set(self._newest_first("step")) - set(self.kept):
            path.unlink()
        self.shards.keep_only(self._stored())

    def _path(self, kind: str, step: int) -> Path:
        return self.folder / f"{kind}-{step:012d}.pt"

    def _newest_first(self, kind: str) -> list[Path]:
        return sorted(self.folder.glob(f"{kind}-{'[0-9]' * 12}.pt"), reverse=True)


class DamagedCheckpoint(UsageError):
    """A checkpoint file is missing or can't be read."""


def write(path: Path, checkpoint: Checkpoint) -> None:
    # Through memory, because torch reports a full disk as an obscure error of its own.
    buffer = io.BytesIO()
    torch.save(_pack({"format_version": FORMAT_VERSION} | checkpoint, "checkpoint", {}), buffer)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(buffer.getbuffer())


def read(path: Path, device: torch.device | str = "cpu") -> Checkpoint:
    try:
        with path.open("rb") as file:
            # torch.load ignores the archive's checksums, so a flipped bit would go unnoticed.
            if zipfile.ZipFile(file).testzip():
                raise zipfile.BadZipFile
            file.seek(0)
            checkpoint = torch.load(file, map_location="cpu", weights_only=True)
        checkpoint["format_version"]
    except FileNotFoundError as error:
        raise DamagedCheckpoint(f"{path} is missing.") from error
    except Exception as error:
        raise DamagedCheckpoint(f"{path} is damaged, or holds more than tensors and plain data.") from error
    require_known_format(checkpoint, path)
    return _unpack(checkpoint, device)


def is_storable(value: Any) -> bool:
    try:
        _pack(value, "", {})
    except (RunError, TypeError):  # The latter is for an array of objects or text.
        return False
    return True


def _pack(value: Any, where: str, done: dict[int, Any]) -> Any:
    """An array or a list that appears in many places, such as an argument for all envs, is stored once."""
    if id(value) in done:
        return done[id(value)]
    if isinstance(value, np.ndarray):
        return done.setdefault(id(value), {_ARRAY: torch.from_numpy(value.copy())})
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, torch.Tensor):
        is_marked = not value.is_cpu and where.startswith(_USERS_STATE)
        return {_ON_GPU: value.detach().cpu()} if is_marked else value.detach().cpu()
    if isinstance(value, dict):
        return {_pack(key, where, done): _pack(each, f"{where}.{key}", done) for key, each in value.items()}
    if isinstance(value, list | tuple):
        items = [_pack(each, where, done) for each in value]
        return done.setdefault(id(value), items) if isinstance(value, list) else tuple(items)
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise RunError(f"{where} is a {type(value).__name__}, but a checkpoint holds only tensors, arrays and plain data")


def _unpack(value: Any, device: torch.device | str) -> Any:
    if isinstance(value, dict):
        if _ARRAY in value:
            return value[_ARRAY].numpy()
        if _ON_GPU in value:
            return value[_ON_GPU].to(device)
        return {key: _unpack(each, device) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_unpack(each, device) for each in value)
    return value


def shards_of(rows: Ring) -> list[Shard]:
    """Cut at fixed ids, so that only the first and the last of a buffer's shards differ from one save to the next."""
    size = max(1, min(SHARD_BYTES // rows.row_bytes, rows.capacity // FEWEST_SHARDS))
    starts = range(rows.oldest // size * size, rows.total, size)
    return [(max(start, rows.oldest), min(start + size, rows.total)) for start in starts if len(rows)]


class ShardFiles:
    """The folder `checkpoints/replay/`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write(self, rows: Ring, shard: Shard) -> None:
        ids = np.arange(*shard)
        write(self.path(shard), {"columns": {name: rows.read(name, ids) for name in rows.columns}})

    def verify(self, shards: list[Shard]) -> None:
        for shard in shards:
            read(self.path(shard))

    def load(self, rows: Ring, shards: list[Shard]) -> None:
        for start, stop in shards:
            rows.append(stop - start, read(self.path((start, stop)))["columns"])

    def keep_only(self, shards: set[Shard]) -> None:
        for path in set(self.folder.glob("*rows-*")) - set(map(self.path, shards)):
            path.unlink()

    def path(self, shard: Shard) -> Path:
        return self.folder / f"rows-{shard[0]:012d}-{shard[1]:012d}.pt"
