"""Starting and resuming runs: the checks that come before a folder is touched."""

import logging
import shlex
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from rlrun.algos.baselines import BaselineSettings
from rlrun.checks.data import inspect_env_and_data
from rlrun.checks.env import EnvFacts, check_unchanged
from rlrun.checks.resources import automatic_device, check_division, check_memory, minibatch_products
from rlrun.checks.suitability import check_suitable, ignored_settings
from rlrun.compose.named_code import named_code
from rlrun.compose.overrides import as_argument
from rlrun.compose.plan import Plan
from rlrun.compose.stored import changes, check_resumable, check_schedule, load_settings, stored_layers
from rlrun.compose.validation import resolve
from rlrun.config import keys, origins
from rlrun.config.schema import NO_ENV, Settings
from rlrun.envs.spaces import Spaces
from rlrun.errors import UsageError, import_extra
from rlrun.evaluation.video import check_can_record
from rlrun.results.identity import experiment_of
from rlrun.runs.console import quoted
from rlrun.runs.files import locked, new_folder, require_unused
from rlrun.runs.folder import RunFolder, last_row
from rlrun.runs.loggers.wandb import check_wandb, requeue_tag
from rlrun.system import torchrun
from rlrun.system.imports import import_target
from rlrun.system.machine import JobSlot, check_can_compile, choose_device, choose_threads
from rlrun.system.signals import StopRequest
from rlrun.training.callbacks import Callbacks
from rlrun.training.execution import Execution, initial_policy
from rlrun.training.recorder import RECENT_EPISODES
from rlrun.training.teacher import Teacher

log = logging.getLogger(__name__)

RUNS = Path("runs")


def preflight(settings: Settings, facts: EnvFacts | None = None, runs_here: bool = True) -> EnvFacts:
    """Refuse settings that can't run, on this machine if it is to run them."""
    check_schedule(settings)
    check_division(settings)
    if isinstance(settings.algo, BaselineSettings) and torchrun.ranks() > 1:
        raise UsageError(f"algo={settings.algo.name} learns nothing that ranks could share. Run it without torchrun.")
    for callback in settings.callbacks:
        import_target(callback.target, "callbacks")
    facts = inspect_env_and_data(settings, facts)
    check_suitable(settings, facts)
    if not runs_here:
        return facts
    device = choose_device(automatic_device(settings, facts)[0], JobSlot())
    check_memory(settings, facts.spaces, device)
    if settings.tensorboard:
        import_extra("tensorboard", "tensorboard", "tensorboard=true")
    if settings.compile is True:
        check_can_compile(device)
    if settings.cuda_graphs and (settings.compile is not True or device.type != "cuda"):
        raise UsageError("cuda_graphs=true needs compile=true and a CUDA GPU.")
    if settings.eval.video:
        check_can_record(settings.env)
    return facts


def check_start(settings: Settings, facts: EnvFacts) -> None:
    """What matters only to a run that is not yet under way."""
    check_wandb(settings.wandb)
    if settings.init_from:
        _require_same_network(settings, RunFolder.open(settings.init_from))
        initial_policy(settings, facts.spaces)
    if settings.teacher:
        Teacher(settings, facts.spaces)


def train(
    plan: Plan, slot: JobSlot | None = None, stop: StopRequest | None = None, callbacks: Sequence[object] = ()
) -> Path:
    """Start a run, or continue it if `out` already holds it. A job of a sweep has a slot and a stop request."""
    settings = plan.settings
    task = Path(settings.data).stem if settings.data and settings.env.id == NO_ENV else settings.env.id
    name = f"{settings.algo.name}-{task.rpartition(':')[2]}-seed{settings.seed}"
    out = Path(settings.out).expanduser() if settings.out else None
    if not out and (tag := requeue_tag(plan.name)):
        out = RUNS / keys.folder_name(f"{name}-{tag}")
    if out and RunFolder(out).holds_run():
        return _continue(RunFolder.open(out), plan, slot, stop, callbacks)
    if out:
        require_unused(out)
    facts = preflight(settings)
    check_start(settings, facts)
    _warn_of_ignored(settings, facts, plan.changed)
    if plan.warning:
        log.warning("%s", plan.warning)
    all_callbacks = Callbacks(settings, callbacks)
    source = {"init_from_experiment": experiment_of(RunFolder.open(settings.init_from))} if settings.init_from else {}

    folder = RunFolder(out or new_folder(RUNS / timestamped(name)))
    with locked(folder.path):
        require_unused(folder.path)  # Another process may have filled it during the checks.
        folder.create(
            settings.to_dict(),
            {
                "status": "running",
                "step": 0,
                "seconds": 0.0,
                "name": plan.name,
                "group": plan.group,
                "origins": plan.origins,
                "threads": settings.threads or _automatic_threads(settings, facts.spaces, slot or JobSlot.of_rank()),
                "code_folders": plan.code_folders if any(named_code(settings.to_dict())) else [],
                **source,
            },
        )
        Execution(folder, settings, facts, all_callbacks, slot, stop).run()
    return folder.path


def resume(
    folder: RunFolder,
    assignments: dict[str, Any],
    slot: JobSlot | None = None,
    stop: StopRequest | None = None,
    callbacks: Sequence[object] = (),
    set_by: origins.Origins | None = None,
) -> Path:
    """`set_by` has the origins of the assignments, unless `rlrun resume` was given them."""
    with locked(folder.path):
        summary = folder.summary()
        stored, settings = load_settings(folder.config_file, assignments)
        check_resumable(stored, settings, summary["step"])
        changed = changes(stored, settings)
        if changed and (reason := without_effect(folder, settings, changed)):
            raise UsageError(reason)
        if summary["status"] == "finished" and not changed:
            advice = f"To extend it: rlrun resume {quoted(folder.path)} steps=N"
            if isinstance(settings.algo, BaselineSettings):
                advice = f"A baseline takes no steps. To evaluate it again: rlrun eval {quoted(folder.path)}"
            log.info("%s is already finished. %s", folder.path, advice)
            return folder.path
        if any(key.startswith("wandb.") for key in changed):
            check_wandb(settings.wandb)
        facts = preflight(settings)
        _warn_of_ignored(settings, facts, changed)
        execution = Execution(folder, settings, facts, Callbacks(settings, callbacks), slot, stop, stored)
        if summary["step"]:
            check_unchanged(summary.get("probe"), settings.env, facts, assignments)
            if settings.eval_env.task == stored.eval_env.task:
                check_unchanged(summary.get("eval_probe"), settings.eval_env, execution.eval_facts, assignments)
        folder.update_summary(origins=origins.updated(summary.get("origins"), changed, set_by))
        execution.run()
    return folder.path


def without_effect(folder: RunFolder, settings: Settings, changed: dict[str, Any]) -> str | None:
    """Why changed settings would not make a finished run take another step, and the way out."""
    summary, target = folder.summary(), settings.stop_at_return
    if summary["status"] != "finished":
        return None
    consequence = f"so {keys.describe(changed)} would have no effect"
    if isinstance(settings.algo, BaselineSettings):
        return f"{folder.path} is a baseline, {consequence}.\nTo evaluate it again: rlrun eval {quoted(folder.path)}"
    last = last_row(folder.metrics_file)
    if target is not None and last.get("train/episodes", 0) >= RECENT_EPISODES and last["train/return"] >= target:
        return f"{folder.path} has reached stop_at_return={target:g}, {consequence}.\nAdd stop_at_return=null to go on."
    if summary["step"] >= settings.steps:
        return f"{folder.path} is finished, {consequence}.\nAdd steps=N, above {summary['step']}, to extend it."
    return None


def timestamped(name: str) -> str:
    return f"{keys.folder_name(name)}-{datetime.now():%Y%m%d-%H%M%S}"


def _warn_of_ignored(settings: Settings, facts: EnvFacts, changed: Iterable[str]) -> None:
    for warning in ignored_settings(settings, facts, changed):
        log.warning("%s", warning)


def _automatic_threads(settings: Settings, spaces: Spaces, slot: JobSlot) -> int:
    return choose_threads(spaces.has_images, minibatch_products(settings, spaces), slot)


def _continue(
    folder: RunFolder, plan: Plan, slot: JobSlot | None, stop: StopRequest | None, callbacks: Sequence[object]
) -> Path:
    """The same command again, as from a requeued job."""
    summary, stored, wanted = folder.summary(), _stored_tree(folder), plan.settings.to_dict()
    before = summary.get("origins")
    found = origins.compare(keys.flatten(stored), keys.flatten(wanted), before, plan.origins or {})
    if found.conflicts:
        raise UsageError(
            f"{folder.path} holds a different run, with {origins.describe_conflicts(found.conflicts, before)}\n"
            f"Choose another out=, or continue that run with: rlrun resume {quoted(folder.path)}"
        )
    if found.kept:
        log.warning("%s", origins.describe_kept(found.kept))
    changes = {} if summary["status"] == "finished" else found.changes
    return resume(folder, changes, slot, stop, callbacks, plan.origins)


def _stored_tree(folder: RunFolder) -> keys.Tree:
    """A run's settings, migrated. None of the code they name is imported."""
    return resolve(stored_layers(folder.config(), folder.config_file))


def _require_same_network(settings: Settings, source: RunFolder) -> None:
    """Weights of the right shapes load without complaint into another function, such as another activation."""
    stored = _stored_tree(source)
    theirs, ours = (
        {key: value for key, value in keys.flatten(tree).items() if keys.is_under(key, keys.NETWORK)}
        for tree in (stored, settings.to_dict())
    )
    if different := keys.differing_keys([theirs, ours]):
        if stored["algo"]["_target_"] != settings.algo.target:
            theirs, different = {"algo": stored["algo"]["name"]}, ["algo"]
        matching = shlex.join(as_argument(key, theirs[key]) for key in different if key in theirs)
        steps = [f"add {matching}"] if matching else []
        steps += [f"leave out {key}" for key in different if key not in theirs]
        raise UsageError(
            f"init_from={settings.init_from}: its weights are for another network.\nTo match it, {', '.join(steps)}"
        )
