"""Values as bytes for a run's other processes, which may be on other machines."""

import io
import pickle
import sys
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray

from rlrun.config.schema import Settings
from rlrun.envs.factories import Parcel
from rlrun.system.imports import search_in


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # Torch's own way is ten times slower, and would tie a tensor to its GPU.
        return (_tensor, (value.numpy(force=True),)) if isinstance(value, torch.Tensor) else NotImplemented


def _tensor(array: NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(array)


def dumps(value: Any) -> bytes:
    """`loads` gives a copy whose tensors are on the CPU."""
    buffer = io.BytesIO()
    _Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue()


loads = pickle.loads


@dataclass(frozen=True)
class Payload:
    """A run's settings and other values, with what it takes to find the user's classes and env."""

    folders: list[str]
    env: Parcel
    content: bytes

    @staticmethod
    def of(settings: Settings, *values: Any) -> "Payload":
        return Payload(list(sys.path), Parcel.of(settings.env.id), dumps((settings, *values)))

    def open(self) -> Any:
        search_in(self.folders)
        self.env.open()
        return loads(self.content)
