"""The settings of an existing run, and the overrides that may be applied to them."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlrun.compose.library import Layer, Library
from rlrun.compose.migration import migrate
from rlrun.compose.named_code import named_code
from rlrun.compose.overrides import override_layer
from rlrun.compose.trust import Stored, name_code
from rlrun.compose.validation import (
    MissingKey,
    absent_keys,
    refuse_unknown_algo_keys,
    resolve,
    validate,
    validate_without_algorithm,
)
from rlrun.config import keys, secrets
from rlrun.config.reading import read_yaml
from rlrun.config.schema import Settings
from rlrun.envs.catalog import EnvName, identify
from rlrun.errors import UsageError
from rlrun.system.imports import is_trusted


def load_settings(
    file: Path, assignments: dict[str, Any] | None = None, needed: Iterable[str] | None = None
) -> tuple[Settings, Settings]:
    """A run's settings as stored, and with the assignments applied. Code that the user doesn't vouch for is refused.

    `needed` are the sections whose code the caller will import, if not all.
    """
    (stored,), overrides = stored_layers(read_yaml(file), file), override_layer(assignments or {})
    name_code(named_code(overrides.values))
    codes = [*named_code(resolve([stored, overrides])), *named_code(resolve([stored])["algo"], "algo")]
    Stored.at(file.parent).admit(codes, needed)
    settings = _validate_whole([stored], file)
    return settings, validate([stored, overrides]) if assignments else settings


def _validate_whole(layers: list[Layer], file: Path) -> Settings:
    """A key that the run's own version had is never filled in, not even from a default of its type."""
    try:
        settings = validate(layers)
    except MissingKey as error:
        raise UsageError(f"{file} is damaged: it lacks {error.key}.") from None
    if missing := sorted({"anneal_lr_to", "workers"} - layers[0].values["algo"].keys()):
        raise UsageError(f"{file} is damaged: it lacks algo.{missing[0]}.")
    return settings


def refuse_misspelt_overrides(file: Path, assignments: dict[str, Any]) -> None:
    """The part of `load_settings`'s checks of them that needs no torch."""
    (stored,), overrides = stored_layers(read_yaml(file), file), override_layer(assignments)
    tree = resolve([stored, overrides])
    refuse_unknown_algo_keys(tree, stored.values, [])
    with suppress(MissingKey):  # `load_settings` names the file.
        validate_without_algorithm(tree, [stored, overrides])


def stored_layers(config: keys.Tree, file: Path | None = None) -> list[Layer]:
    return [Layer(secrets.escape(migrate(config, file or "a stored config"), everywhere=True), file)]


def check_config_applies(stored: Layer, algo: str, env: EnvName, preset: str, defaults: keys.Tree) -> None:
    """A config with a run's whole settings overrules all that another algorithm, preset or family would bring."""
    values = keys.flatten(stored.values)
    way_out = "Start without the file, and give the settings that you want to keep."
    problem = "can't be applied to a config file that holds the settings of"
    if values.get("algo.name", algo) != algo:
        raise UsageError(f"algo={algo} {problem} {values['algo.name']}.")
    if values.get("preset", preset) != preset:
        raise UsageError(f"preset={preset} {problem} preset {values['preset']}.\n{way_out}")
    stored_id = str(values.get("env.id") or env.id)
    # An env that is being replaced may be someone else's, so its module is not imported for this.
    is_at_hand = all(code.module in sys.modules for code in named_code(stored_id, "env"))
    if stored_id != env.id and (identify(stored_id).family if is_at_hand else None) != env.family:
        raise UsageError(f"env={env.id} {problem} {stored_id}, which is of another family.\n{way_out}")
    if stored.file and stored.file.name == "config.yaml" and stored.file.with_name("summary.json").exists():
        is_built_in = is_trusted(str(values["algo._target_"])) and Library().find(f"algo/{algo}")
        required = defaults if is_built_in else defaults | {"algo": {}}
        if missing := next(absent_keys(required, stored.values), None):
            raise UsageError(f"{stored.file} is damaged: it lacks {missing}.")


def changes(old: Settings, new: Settings) -> dict[str, Any]:
    before, after = keys.flatten(old.to_dict()), keys.flatten(new.to_dict())
    return {key: after.get(key) for key in keys.differing_keys([before, after])}


def check_resumable(old: Settings, new: Settings, step: int) -> None:
    """Refuse changes that can't apply to a run that has reached `step`."""
    adjustable = sorted(f"algo.{key}" for key in old.algo.adjustable)
    operational = [key for key in keys.OPERATIONAL if key != "out"]
    allowed = ["steps", "schedule_steps", "stop_at_return", *operational, "collector.lag", *adjustable]
    allowed += [key for key in keys.CONTENTS if getattr(old, key) and getattr(new, key)]  # They may have moved.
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
