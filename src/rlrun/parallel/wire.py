"""What a run's processes send each other, perhaps across machines: values as bytes, and a process's own state."""

import io
import logging
import pickle
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from rlrun.config.schema import Settings
from rlrun.envs.factories import Parcel
from rlrun.runs import randomness
from rlrun.system.imports import search_in

if TYPE_CHECKING:
    from rlrun.training.learner import LocalLearner

log = logging.getLogger(__name__)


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


def own_state(learner: "LocalLearner", with_rows: bool) -> dict[str, Any]:
    """What a rank or an asynchronous worker has besides the weights that all share."""
    policy, rows = learner.policy, learner.rows
    state = {"buffers": dict(policy.named_buffers()), "random": randomness.get_state(policy.device)}
    if with_rows and rows is not None:
        ids = np.arange(rows.oldest, rows.total)
        columns = {name: rows.read(name, ids) for name in rows.columns}
        state["rows"] = {"oldest": rows.oldest, "count": len(rows), "columns": columns}
    return learner.state_dict() | state


def load_own_state(learner: "LocalLearner", state: dict[str, Any], with_rows: bool) -> str | None:
    """Says why the envs had to start fresh episodes, if they had to."""
    learner.policy.load_state_dict(state["buffers"], strict=False)
    if with_rows and learner.rows is not None:
        if saved := state.get("rows"):
            learner.rows.restart(saved["oldest"])
            learner.rows.append(saved["count"], saved["columns"])
        else:
            log.warning("The checkpoint lacks this process's own rows, so this resume is not exact.")
    obstacle = learner.load_state_dict(state)
    randomness.set_state(state["random"], learner.policy.device)
    return obstacle
