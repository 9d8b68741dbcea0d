"""Stacking the layers of settings: defaults, presets, the user's files, the command line."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rlrun.compose.library import BUILT_IN, Layer, Library
from rlrun.compose.presets import preset_layers
from rlrun.compose.validation import resolve, validate
from rlrun.config import keys
from rlrun.config.reading import read_yaml
from rlrun.config.schema import Settings
from rlrun.envs.catalog import EnvName, identify
from rlrun.errors import UsageError, did_you_mean
from rlrun.system.imports import search_in


@dataclass(frozen=True)
class Sources:
    """The user's YAML files."""

    config_dir: Path | None = None
    config_file: Path | None = None

    def __post_init__(self) -> None:
        if self.config_dir and not self.config_dir.is_dir():
            raise UsageError(f"--config-dir: {self.config_dir} is not a folder.")
        if self.config_file and not self.config_file.is_file():
            raise UsageError(f"there is no config file {self.config_file}.")

    def library(self) -> Library:
        return Library(*filter(None, [self.config_dir]))

    def file_layers(self) -> list[Layer]:
        """The config file and what its defaults list brings in."""
        file = self.config_file
        if file is None:
            return []
        if file.suffix == ".yaml":
            return Library(file.parent, *self.library().folders).expand(file.stem)
        if "defaults" in (values := read_yaml(file)):
            raise UsageError(f"{file}: Hydra reads a defaults list only from a file whose name ends in .yaml.")
        return [Layer(values, file)]

    def code_folders(self) -> list[str]:
        """Where the user's Python files may be."""
        return [str(folder.resolve()) for folder in (self.config_dir, Path.cwd()) if folder]


@dataclass(frozen=True)
class Plan:
    """All that is needed to start a run."""

    settings: Settings
    group: str  # names the settings, seed aside
    name: str  # names the run among those of one command
    code_folders: list[str]
    changed: tuple[str, ...] = ()  # the keys that the user gave other values than their defaults


def compose(assignments: dict[str, Any], sources: Sources) -> Plan:
    search_in(sources.code_folders())
    library = sources.library()
    algo, chosen = _user_layers(assignments, sources, library)
    given = keys.flatten(keys.merge(*(layer.values for layer in chosen)))
    if not given.get("env.id"):
        raise UsageError("no env was chosen. Try: rlrun algo=ppo env=CartPole-v1")
    env = identify(str(given["env.id"]))
    preset = str(given.get("preset", "tuned"))
    for layer in filter(_is_stored, chosen):
        _check_stored(layer, env, preset)
    defaults = _default_layers(library, algo, env, preset)
    env_layer = Layer({"env": {"id": env.id}})
    settings = validate([*defaults, *chosen, env_layer])

    trees = _completed([*defaults, env_layer]), settings.to_dict()
    usual, actual = map(keys.learning_settings, trees)
    changed = sorted(set(keys.differing_keys([usual, actual])) & set(actual) - {"seed", "env.id"})
    group = f"{settings.algo.name}-{env.id} {keys.describe({key: actual[key] for key in changed})}".strip()
    all_changed = tuple(keys.differing_keys([keys.flatten(tree) for tree in trees]))
    return Plan(settings, group, f"{group} seed={settings.seed}", sources.code_folders(), all_changed)


def _completed(defaults: list[Layer]) -> keys.Tree:
    """As a run's settings are, with the values that types fill in, so that the two can be compared."""
    try:
        return validate(defaults).to_dict()
    except UsageError:  # They leave something for the user to give.
        return resolve(defaults)


def base_layer() -> Layer:
    path = BUILT_IN / "config.yaml"
    return Layer({key: value for key, value in read_yaml(path).items() if key != "defaults"}, path)


def override_layer(assignments: dict[str, Any]) -> Layer:
    return Layer(keys.merge(*(_spell_out(keys.nest(*item)) for item in assignments.items())))


def _user_layers(assignments: dict[str, Any], sources: Sources, library: Library) -> tuple[str, list[Layer]]:
    """The algorithm's name, and the layers above the presets."""
    layers, values = sources.file_layers(), dict(assignments)
    for key, value in assignments.items():
        if key != "algo" and library.find(f"{key}/{value}"):
            layers += library.expand(f"{key}/{values.pop(key)}")
        elif key not in ("algo", "env") and (options := library.options(key)):
            raise UsageError(f"there is no {key} '{value}'.{did_you_mean(str(value), options)}")
    # An algorithm that a defaults list brings in is only a choice: its values belong below the presets.
    layers = [replace(each, values={"algo": each.algo}) if each.algo else each for each in layers]
    layers += [Layer(keys.nest(key, value)) for key, value in values.items()]
    layers = [replace(layer, values=_spell_out(layer.values)) for layer in layers]

    algo = read_yaml(BUILT_IN / "config.yaml")["defaults"][0]["algo"]
    stored = None
    for layer in layers:
        algo = str(layer.values.get("algo", {}).get("name", algo))
        if _is_stored(layer):
            stored = algo
    if stored not in (None, algo):
        raise UsageError(f"algo={algo} can't be applied to a config file that holds the settings of {stored}.")
    if not stored and algo not in (known := library.options("algo")):
        raise UsageError(f"unknown algorithm '{algo}'.{did_you_mean(algo, known)}\nKnown: {', '.join(known)}.")
    return algo, layers


def _is_stored(layer: Layer) -> bool:
    """Whether a file gives the settings in full, as a run's config.yaml does."""
    return layer.file is not None and "_target_" in layer.values.get("algo", {})


def _check_stored(layer: Layer, env: EnvName, preset: str) -> None:
    """Such a file overrules every value that another preset or family would bring."""
    way_out = "Start without the file, and give the settings that you want to keep."
    if (stored := layer.values.get("preset", preset)) != preset:
        raise UsageError(
            f"preset={preset} can't be applied to a config file that holds the settings of preset {stored}.\n{way_out}"
        )
    stored = layer.values.get("env", {}).get("id") or env.id
    if stored != env.id and identify(str(stored)).family != env.family:
        raise UsageError(
            f"env={env.id} can't be applied to a config file that holds the settings of {stored}, "
            f"which is of another family.\n{way_out}"
        )


def _spell_out(values: keys.Tree) -> keys.Tree:
    """Expand the short forms `algo: NAME`, `env: ID` and `collector: NAME`."""
    values = dict(values)
    for section, key in (("algo", "name"), ("env", "id"), ("collector", "name")):
        if section in values and not isinstance(values[section], dict):
            values[section] = {key: values[section]}
    if "steps" in values and values.get("schedule_steps") == values["steps"]:
        del values["schedule_steps"]  # so that a stored config, run again for longer, anneals for longer
    return values


def _default_layers(library: Library, algo: str, env: EnvName, preset: str) -> list[Layer]:
    """Each file of the algorithm is followed by its presets, so a variant overrules those it inherits.

    `common` holds facts about envs, which apply under every preset.
    """
    layers = [base_layer()]
    if family := library.find(f"family/{env.family}"):
        layers.append(Layer(read_yaml(family), family))
    for layer in library.expand(f"algo/{algo}") if library.find(f"algo/{algo}") else []:
        layers.append(layer)
        for path in [each for name in ("common", preset) for each in library.find_all(f"presets/{name}/{layer.algo}")]:
            layers += preset_layers(path, env.family, env.id)
    return [*layers, Layer({"algo": {"name": algo}})]
