"""Checkpoint files: tensors and plain data, so that opening one runs no code."""

import io
import logging
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlrun.errors import RunError, UsageError
from rlrun.runs.files import FORMAT_VERSION, replacing, require_known_format

log = logging.getLogger(__name__)

Checkpoint = dict[str, Any]

KEPT = 2
_ARRAY = "__ndarray__"


class DamagedCheckpoint(UsageError):
    pass


class Checkpoints:
    """`step-N.pt` hold whole runs. `best.pt` and `policy-N.pt` hold a policy alone."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.best = folder / "best.pt"

    def save(self, checkpoint: Checkpoint) -> None:
        path = self._path("step", checkpoint["step"])
        write(path, checkpoint)
        # Files of later steps can only be damaged ones that a resume passed over.
        kept = [each for each in self._newest_first("step") if each <= path][:KEPT]
        for each in set(self._newest_first("step")) - set(kept):
            each.unlink()

    def keep_policy(self, checkpoint: Checkpoint) -> Path:
        path = self._path("policy", checkpoint["step"])
        write(path, checkpoint)
        return path

    def offer_best(self, checkpoint: Checkpoint, eval_return: float) -> None:
        """The score to beat is in the file, so it holds across resumes."""
        with suppress(DamagedCheckpoint):
            if read(self.best)["eval_return"] > eval_return:
                return
        write(self.best, checkpoint | {"eval_return": eval_return})

    def latest(self, device: torch.device | str = "cpu") -> Checkpoint | None:
        """The newest that is whole, or None if there are none at all."""
        paths = self._newest_first("step")
        for path in paths:
            try:
                return read(path, device)
            except DamagedCheckpoint as error:
                log.warning("%s Falling back to the one before.", error)
        if paths:
            raise DamagedCheckpoint(f"every checkpoint in {self.folder} is damaged.")
        return None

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

    def _path(self, kind: str, step: int) -> Path:
        return self.folder / f"{kind}-{step:012d}.pt"

    def _newest_first(self, kind: str) -> list[Path]:
        return sorted(self.folder.glob(f"{kind}-{'[0-9]' * 12}.pt"), reverse=True)


def write(path: Path, checkpoint: Checkpoint) -> None:
    # Through memory, because torch reports a full disk as an obscure error of its own.
    buffer = io.BytesIO()
    torch.save(_pack({"format_version": FORMAT_VERSION} | checkpoint, "checkpoint"), buffer)
    path.parent.mkdir(exist_ok=True)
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
    except Exception as error:
        raise DamagedCheckpoint(f"{path} is damaged, or holds more than tensors and plain data.") from error
    require_known_format(checkpoint, path)
    return _unpack(checkpoint, device)


def _pack(value: Any, where: str) -> Any:
    if isinstance(value, np.ndarray):
        return {_ARRAY: torch.from_numpy(value.copy())}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    if isinstance(value, dict):
        return {_pack(key, where): _pack(each, f"{where}.{key}") for key, each in value.items()}
    if isinstance(value, list | tuple):
        items = [_pack(each, where) for each in value]
        return items if isinstance(value, list) else tuple(items)
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise RunError(f"{where} is a {type(value).__name__}, but a checkpoint holds only tensors, arrays and plain data")


def _unpack(value: Any, device: torch.device | str) -> Any:
    if isinstance(value, dict):
        if _ARRAY in value:
            return value[_ARRAY].numpy()
        return {key: _unpack(each, device) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_unpack(each, device) for each in value)
    return value.to(device) if isinstance(value, torch.Tensor) else value
