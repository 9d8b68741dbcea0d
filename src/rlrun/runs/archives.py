"""Checkpoint files: tensors and plain data, so that opening one runs no code."""

import io
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlrun.errors import RunError, UsageError
from rlrun.runs.files import FORMAT_VERSION, replacing, require_known_format

Checkpoint = dict[str, Any]

_ARRAY = "__ndarray__"


class DamagedCheckpoint(UsageError):
    """A checkpoint file is missing or can't be read."""


def write(path: Path, checkpoint: Checkpoint) -> None:
    # Through memory, because torch reports a full disk as an obscure error of its own.
    buffer = io.BytesIO()
    torch.save(_pack({"format_version": FORMAT_VERSION} | checkpoint, "checkpoint"), buffer)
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
        _pack(value, "")
    except (RunError, TypeError):  # The latter is for an array of objects or text.
        return False
    return True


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
