"""mjlab's registered tasks: env=mjlab:Mjlab-Cartpole-Swingup"""

import io
from contextlib import redirect_stdout
from typing import Any

from rlrun.envs.simulators import Simulator
from rlrun.errors import UsageError, did_you_mean, import_extra


def task_config(task: str) -> Any:
    registry = import_extra("mjlab.tasks.registry", "mjlab", "mjlab")
    try:
        return registry.load_env_cfg(task)
    except KeyError:
        tasks = registry.list_tasks()
        hint = did_you_mean(task, tasks) or f" It has {', '.join(tasks)}."
        raise UsageError(f"unknown env: mjlab has no '{task}'.{hint}") from None


class Mjlab(Simulator):
    """A task with its own config, in which `changes` sets attributes, nested ones by mappings."""

    def __init__(
        self, task: str, num_envs: int, device: str | None = None, render_mode: str | None = None, **changes: Any
    ) -> None:
        import torch

        cfg = task_config(task)
        _change(cfg, changes, "env.kwargs")
        cfg.scene.num_envs, cfg.seed = num_envs, int(torch.randint(2**31, ()))  # Warp has generators of its own.
        options = {"device": device or ("cuda" if torch.cuda.is_available() else "cpu")}
        options |= {"render_mode": render_mode} if render_mode else {}
        with redirect_stdout(io.StringIO()):  # It prints pages of tables.
            super().__init__(import_extra("mjlab.envs", "mjlab", "mjlab").ManagerBasedRlEnv(cfg, **options))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        with redirect_stdout(io.StringIO()):
            return super().reset(seed=seed, options=options)


def _change(cfg: Any, changes: dict[str, Any], path: str) -> None:
    values = cfg if isinstance(cfg, dict) else vars(cfg)
    for key, value in changes.items():
        if key not in values:
            raise UsageError(f"{path}.{key}: the task's config has no such setting.{did_you_mean(key, values)}")
        if isinstance(value, dict) and (isinstance(values[key], dict) or hasattr(values[key], "__dict__")):
            _change(values[key], value, f"{path}.{key}")
        else:
            values[key] = tuple(value) if isinstance(values[key], tuple) and isinstance(value, list) else value
