"""Weights & Biases."""

import hashlib
import logging
import os
import secrets
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlrun.config.keys import shorten
from rlrun.config.schema import Settings, WandbSettings
from rlrun.errors import UsageError
from rlrun.runs.console import quoted
from rlrun.runs.folder import Row, RunFolder
from rlrun.runs.loggers.base import Logger
from rlrun.system.signals import StopRequest

log = logging.getLogger(__name__)

SECONDS_TO_CONNECT = 15
SECONDS_TO_START_OFFLINE = 90  # A short wait for the server must not cost a busy machine its offline record.
SECONDS_TO_FINISH = 20
LONGEST_NAME = 128
PREEMPTION_SIGNALS = ("SIGTERM", "SIGUSR1", "SIGUSR2")


def check_wandb(settings: WandbSettings) -> None:
    """Refuse names that W&B's client would, as the run would then go unrecorded."""
    given: dict[str, tuple[str, Any]] = {
        "wandb.project": ("project", settings.project),
        "wandb.tags": ("run_tags", settings.tags),
    }
    if _requested_mode(settings) != "disabled":
        given["WANDB_PROJECT"] = "project", os.environ.get("WANDB_PROJECT")
        given["WANDB_RUN_ID"] = "run_id", os.environ.get("WANDB_RUN_ID")
    for key, (field, value) in given.items():
        if value:
            import wandb

            try:
                wandb.Settings(**{field: value})
            except (wandb.Error, ValueError) as error:
                reason = error.errors()[0]["msg"] if hasattr(error, "errors") else error
                team, slash, project = value.partition("/") if field == "project" else ("", "", "")
                way_out = f"\nFor a team's project: wandb.entity={team} wandb.project={project}" if slash else ""
                raise UsageError(f"{key}: W&B refuses it. {reason}{way_out}") from error


def requeue_tag(name: str) -> str | None:
    """A sweep's agent starts a pre-empted trial again under the same id, and this finds the folder of its run."""
    run_id = os.environ.get("WANDB_RUN_ID")
    return f"{run_id}-{hashlib.sha256(name.encode()).hexdigest()[:6]}" if run_id else None


class WandbLogger(Logger):
    """One W&B run, which every resume continues. It is recorded offline if it can't be online."""

    label = "W&B"

    def __init__(self, settings: Settings, folder: RunFolder, stop: StopRequest, in_sweep: bool) -> None:
        self.settings, self.folder, self.stop, self.in_sweep = settings, folder, stop, in_sweep
        self.run: Any = None

    def open(self, logged_step: int) -> None:
        summary = self.folder.summary()
        is_copy, run_id = self._is_copy(summary), summary.get("wandb_id")
        if is_copy or not run_id:
            run_id = self._new_id(taken=run_id)
        self.folder.update_summary(wandb_id=run_id, wandb_folder=str(self.folder.path.resolve()))
        mode = _requested_mode(self.settings.wandb)
        if mode == "disabled":
            return
        import wandb

        if os.environ.get("WANDB_MODE") == "":  # To a shell that means unset, but the client refuses it.
            del os.environ["WANDB_MODE"]
        session = wandb.setup(None if wandb.run else wandb.Settings(silent=True))
        if mode == "auto" and session.settings.mode != "online":  # `wandb disabled` or `wandb offline` was run.
            mode = session.settings.mode
        if mode == "disabled":
            return
        identity = self._identity(session.settings.project)
        if mode not in ("offline", "dryrun"):
            self._connect(session, identity, is_required=mode != "auto")
        if self.run is None:
            self._init("offline", identity)
            self.hint = f"wandb sync {quoted(self.folder.path / 'wandb')}/offline-run-*"
        # A sweep agent and the server have the last word on these.
        identity |= {"project": self.run.project, "entity": self.run.entity}
        self.folder.update_summary(wandb=identity | {"settings": self._chosen()})
        for row in self.folder.metrics() if is_copy else []:
            self.write_row(row)

    def write_row(self, row: Row) -> None:
        if self.run:
            self.run.log(dict(row))

    def write_picture(self, name: str, step: int, path: Path) -> None:
        if self.run:
            import wandb

            self.run.log({"step": step, f"pictures/{name}": wandb.Image(str(path))})

    def write_video(self, step: int, path: Path) -> None:
        if self.run:
            import wandb

            self.run.log({"step": step, "eval/video": wandb.Video(str(path), format="mp4")})

    def write_policy(self, path: Path) -> None:
        if self.run:
            self.run.log_artifact(path, name=f"policy-{self.run.id}", type="model")

    def close(self, summary: dict[str, Any], exit_code: int) -> None:
        if not self.run:
            return
        if exit_code > 128 and signal.Signals(exit_code - 128).name in PREEMPTION_SIGNALS:
            self.run.mark_preempting()
        self.run.summary.update(summary)
        files = self.folder.path / "wandb" / Path(self.run.dir).parent.name
        try:
            self.run.finish(exit_code)
        except TimeoutError:
            self.hint = f"wandb sync --include-online {quoted(files)}"
            log.warning("W&B's upload timed out, so rows may be missing there. To send them:\n%s", self.hint)

    def _is_copy(self, summary: dict[str, Any]) -> bool:
        """Unlike a folder that was moved, a copy leaves a run with its id where it last trained."""
        with suppress(KeyError, TypeError, OSError, UsageError):
            last = RunFolder(Path(summary["wandb_folder"]))
            return not last.path.samefile(self.folder.path) and last.summary()["wandb_id"] == summary["wandb_id"]
        return False

    def _new_id(self, taken: str | None) -> str:
        """`WANDB_RUN_ID` names one run: not each job of a sweep, nor a second beside the calling program's."""
        wanted = os.environ.get("WANDB_RUN_ID")
        callers_run = getattr(sys.modules.get("wandb"), "run", None)
        is_taken = self.in_sweep or wanted == taken or (callers_run and callers_run.id == wanted)
        return wanted if wanted and not is_taken else secrets.token_hex(6)

    def _chosen(self) -> dict[str, str | None]:
        return self.settings.wandb.model_dump(include={"project", "entity", "group"})

    def _identity(self, default_project: str | None) -> dict[str, Any]:
        """Where the run goes, and its name. A resume keeps these, apart from `wandb.` settings that it changes."""
        summary = self.folder.summary()
        name = os.environ.get("WANDB_NAME", "")
        defaults: dict[str, Any] = {
            "project": os.environ.get("WANDB_PROJECT") or default_project or "rlrun",
            "entity": os.environ.get("WANDB_ENTITY"),
            "group": os.environ.get("WANDB_RUN_GROUP") or summary["group"],
            "name": f"{name} {summary['name']}".strip() if self.in_sweep or not name else name,
        }
        stored = summary.get("wandb", {})
        changed = {key: value for key, value in self._chosen().items() if value != stored.get("settings", {}).get(key)}
        identity = {key: changed.get(key) or stored.get(key) or default for key, default in defaults.items()}
        return identity | {key: shorten(identity[key], LONGEST_NAME) for key in ("name", "group")}

    def _connect(self, session: Any, identity: dict[str, Any], is_required: bool) -> None:
        try:
            if _is_logged_in(session):
                self._init("online", identity)
                self.hint = self.run.url
            elif is_required:
                log.warning("W&B has no login here, so the run is recorded offline. Run `wandb login` first.")
        except Exception as error:
            if "is in use" in str(error):  # by the calling program, whose run must be left alone
                raise
            log.warning("W&B is unreachable or refused the run, so it is recorded offline: %s", error)
            # A failed start keeps its id taken. `wandb.teardown` would free it, but end a calling program's runs too.
            session.ensure_service().inform_finish(self.folder.summary()["wandb_id"])

    def _init(self, mode: Any, identity: dict[str, Any]) -> None:
        import wandb

        patience = float(os.environ.get("WANDB_INIT_TIMEOUT", SECONDS_TO_CONNECT))
        client = wandb.Settings(
            silent=True,
            console="off",
            disable_git=True,  # summary.json has the commit; a remote's address may hold a token
            init_timeout=patience if mode == "online" else SECONDS_TO_START_OFFLINE,
            finish_timeout=float(os.environ.get("WANDB_FINISH_TIMEOUT", SECONDS_TO_FINISH)),
            finish_timeout_raises=mode == "online",
            stop_fn=self._on_stop_button,
            symlink=False,  # so that the folder can be moved
        )
        self.run = wandb.init(
            id=self.folder.summary()["wandb_id"],
            dir=self.folder.path.absolute(),
            tags=self.settings.wandb.tags or None,
            config=self.settings.to_dict() | {"out": str(self.folder.path)},
            mode=mode,
            resume="allow",  # Offline too, or a resumed run's rows would be numbered from 0 again.
            reinit="create_new",
            settings=client,
            **identity,
        )
        # W&B's own step can't go back, as a resumed run does, so charts run against ours.
        self.run.define_metric("step")
        self.run.define_metric("*", step_metric="step")

    def _on_stop_button(self) -> None:
        log.info("W&B asked this run to stop.")
        self.stop.cancel_run()


def _is_logged_in(session: Any) -> bool:
    """`login` does nothing beside a calling program's run, nor in a mode that `wandb.mode=online` is to overrule."""
    import wandb

    if wandb.run:
        return bool(session.settings.api_key)
    usual, session.settings.mode = session.settings.mode, "online"
    try:
        return wandb.login(prompt=False, verify=False)
    finally:
        session.settings.mode = usual


def _requested_mode(settings: WandbSettings) -> str:
    return (os.environ.get("WANDB_MODE") or "auto") if settings.mode == "auto" else settings.mode
