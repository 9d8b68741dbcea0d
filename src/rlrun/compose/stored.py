"""The settings of an existing run, and the overrides that may be applied to them."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlrun.compose.library import Layer
from rlrun.compose.migration import migrate
from rlrun.compose.plan import Sources, base_layer, override_layer
from rlrun.compose.validation import resolve, validate
from rlrun.config import keys
from rlrun.config.reading import read_yaml
from rlrun.config.schema import Settings
from rlrun.errors import UsageError
from rlrun.system.imports import outside_code, search_in

log = logging.getLogger(__name__)


def load_settings(
    file: Path, code_folders: Iterable[str], assignments: dict[str, Any] | None = None
) -> tuple[Settings, Settings]:
    """A run's settings as stored, and with the assignments applied."""
    layers = stored_layers(read_yaml(file), file)
    if code := outside_code(resolve(layers)):
        announce(code, code_folders)
    stored = validate(layers)
    if not assignments:
        return stored, stored
    layers.append(override_layer(assignments))
    if outside_code(resolve(layers)) != code:
        search_in([str(Path.cwd())])
    return stored, validate(layers)


def stored_layers(config: keys.Tree, file: Path | None = None) -> list[Layer]:
    return [Layer(migrate(config, file or "a stored config"), file)]


def announce(code: list[str], code_folders: Iterable[str]) -> None:
    """Say what code a stored config names, and only then make it importable."""
    folders = list(dict.fromkeys([str(Path.cwd()), *code_folders]))
    log.info("Importing code that is not rlrun's: %s (installed, or in %s)", ", ".join(code), " or ".join(folders))
    search_in(folders)


def announce_config_file(sources: Sources) -> None:
    """A config file may be that of someone else's run."""
    if layers := sources.file_layers():
        tree = keys.merge(*(layer.values for layer in layers))
        with suppress(UsageError):  # `${...}` may refer to what only the command line sets.
            tree = resolve([base_layer(), Layer(tree)]) if isinstance(tree.get("env"), dict) else tree
        if code := outside_code(tree):
            announce(code, sources.code_folders())


def changes(old: Settings, new: Settings) -> dict[str, Any]:
    before, after = keys.flatten(old.to_dict()), keys.flatten(new.to_dict())
    return {key: after.get(key) for key in keys.differing_keys([before, after])}


def check_resumable(old: Settings, new: Settings, step: int) -> None:
    """Refuse changes that can't apply to a run that has reached `step`."""
    adjustable = sorted(f"algo.{key}" for key in old.algo.adjustable)
    allowed = ["steps", "schedule_steps", "stop_at_return", *keys.OPERATIONAL[1:], "collector.lag", *adjustable]
    changed = changes(old, new)
    if refused := [key for key in changed if not keys.is_under(key, allowed)]:
        raise UsageError(
            f"{refused[0]} can't change in a resumed run. Start a new run from this one with init_from=RUN.\n"
            f"A resume can change: {', '.join(allowed)}."
        )
    if "steps" in changed and new.steps < step:
        raise UsageError(f"steps={new.steps}: the run is already at step {step}.")
    check_schedule(new)


def check_schedule(settings: Settings) -> None:
    if settings.steps <= settings.schedule_steps:
        return
    for key, share in settings.algo.to_dict().items():
        if key.startswith("anneal_") and share == 0:
            name = key.removeprefix("anneal_").removesuffix("_to")
            raise UsageError(
                f"algo.{name} anneals to zero at step {settings.schedule_steps}, so later steps would learn nothing.\n"
                f"Stretch the schedule with schedule_steps={settings.steps}, or keep a floor with algo.{key}=0.1."
            )
