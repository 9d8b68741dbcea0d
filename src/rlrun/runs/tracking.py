"""Weights & Biases. Nothing that goes wrong here stops a run."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlrun.config.keys import shorten
from rlrun.config.schema import Settings
from rlrun.runs.console import quoted
from rlrun.runs.folder import Row

log = logging.getLogger(__name__)

SECONDS_TO_CONNECT = 15
SECONDS_TO_FINISH = 20
LONGEST_NAME = 128


def new_run_id() -> str:
    """A W&B sweep agent chooses the id of the run that it starts."""
    return (os.environ.get("WANDB_SWEEP_ID") and os.environ.get("WANDB_RUN_ID")) or secrets.token_hex(6)


class Tracker:
    """A run's connection to W&B."""

    def __init__(self) -> None:
        self.run: Any = None
        self.where: str | None = None  # the run's page, or the command that uploads it

    def start(self, settings: Settings, folder: Path, run_id: str, name: str, group: str) -> None:
        mode: str = settings.wandb.mode
        if mode == "auto":
            mode = os.environ.get("WANDB_MODE") or mode
        if mode == "disabled":
            return
        arguments = {
            "id": run_id,
            "dir": folder.absolute(),
            "name": shorten(name, LONGEST_NAME),
            "group": shorten(settings.wandb.group or os.environ.get("WANDB_RUN_GROUP") or group, LONGEST_NAME),
            "project": settings.wandb.project or os.environ.get("WANDB_PROJECT") or "rlrun",
            "entity": settings.wandb.entity,
            "tags": settings.wandb.tags or None,
            "config": settings.to_dict() | {"out": str(folder)},
        }
        if mode not in ("offline", "dryrun"):
            with self._tolerating("could not be reached, so the run is recorded offline"):
                if _is_logged_in():
                    self.run = _init("online", resume="allow", **arguments)
                    self.where = self.run.url
                elif mode != "auto":
                    log.warning("W&B has no login here, so the run is recorded offline. Run `wandb login` first.")
        if self.run is None:
            with self._tolerating("could not start, so the run goes on without it"):
                self.run = _init("offline", **arguments)
                self.where = f"wandb sync {quoted(folder / 'wandb')}/offline-run-*"

    def log(self, row: Row) -> None:
        if self.run:
            with self._tolerating("failed, so the run goes on without it", give_up=True):
                self.run.log(dict(row))

    def attach_video(self, path: Path, step: int) -> None:
        if self.run:
            import wandb

            with self._tolerating("did not take the video"):
                self.run.log({"step": step, "eval/video": wandb.Video(str(path), format="mp4")})

    def attach_picture(self, name: str, path: Path, step: int) -> None:
        if self.run:
            import wandb

            with self._tolerating("did not take the picture"):
                self.run.log({"step": step, f"pictures/{name}": wandb.Image(str(path))})

    def attach_policy(self, path: Path) -> None:
        if self.run:
            with self._tolerating("did not take the policy"):
                self.run.log_artifact(path, name=f"policy-{self.run.id}", type="model")

    def finish(self, summary: dict[str, Any], exit_code: int) -> None:
        if self.run:
            with self._tolerating("could not finish the run"):
                self.run.summary.update(summary)
                self.run.finish(exit_code)

    @contextmanager
    def _tolerating(self, consequence: str, give_up: bool = False) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.warning("W&B %s: %s", consequence, error)
            if give_up:
                self.run = None


def _is_logged_in() -> bool:
    import wandb

    wandb.setup(wandb.Settings(silent=True))
    return wandb.login(prompt=False, verify=False)


def _init(mode: Any, **arguments: Any) -> Any:
    import wandb

    client = wandb.Settings(
        silent=True,
        console="off",
        disable_git=True,  # summary.json has the commit; a remote's address may hold a token
        init_timeout=float(os.environ.get("WANDB_INIT_TIMEOUT", SECONDS_TO_CONNECT)),
        finish_timeout=SECONDS_TO_FINISH,
        symlink=False,  # so that the folder can be moved
    )
    run = wandb.init(mode=mode, reinit="create_new", settings=client, **arguments)
    # W&B's own step can't go back, as a resumed run does, so charts run against ours.
    run.define_metric("step")
    run.define_metric("*", step_metric="step")
    return run
