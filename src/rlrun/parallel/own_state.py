"""What a rank or an asynchronous worker has of its own, besides the weights that all share."""

import logging
from typing import TYPE_CHECKING, Any

import numpy as np

from rlrun.runs import randomness

if TYPE_CHECKING:
    from rlrun.training.learner import LocalLearner

log = logging.getLogger(__name__)


def own_state(learner: "LocalLearner", with_rows: bool) -> dict[str, Any]:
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
