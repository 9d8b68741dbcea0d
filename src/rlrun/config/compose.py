"""Stacking the layers of settings: defaults, presets, the user's files, the command line."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rlrun.config import keys
from rlrun.config.library import BUILT_IN, Layer, Library
from rlrun.config.reading import read_yaml
from rlrun.config.schema import Settings
from rlrun.config.validation import resolve, validate
from rlrun.envs.catalog import EnvName, identify
from rlrun.errors import UsageError, did_you_mean
from rlrun.imports import search_in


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


def compose(assignments: dict[str, Any], sources: Sources) -> Plan:
    search_in(sources.code_folders())
    library = sources.library()
    algo, chosen = _user_layers(assignments, sources, library)
    given = keys.flatten(keys.merge(*(layer.values for layer in chosen)))
    if not given.get("env.id"):
        raise UsageError("no env was chosen. Try: rlrun algo=ppo env=CartPole-v1")
    env = identify(str(given["env.id"]))
    defaults = _default_layers(library, algo, env, str(given.get("preset", "tuned")))
    settings = validate([*defaults, *chosen, Layer({"env": {"id": env.id}})])

    usual, actual = keys.learning_settings(resolve(defaults)), keys.learning_settings(settings.to_dict())
    changed = sorted(set(keys.differing_keys([usual, actual])) & set(actual) - {"seed", "env.id"})
    group = f"{settings.algo.name}-{env.id} {keys.describe({key: actual[key] for key in changed})}".strip()
    return Plan(settings, group, f"{group} seed={settings.seed}", sources.code_folders())


def base_layer() -> Layer:
    path = BUILT_IN / "config.yaml"
    return Layer({key: value for key, value in read_yaml(path).items() if key != "defaults"}, path)


def override_layer(assignments: dict[str, Any]) -> Layer:
    return Layer(keys.merge(*(_spell_out(keys.nest(*item)) for item in assignments.items())))


def _user_layers(assignments: dict[str, Any], sources: Sources, library: Library) -> tuple[str, list[Layer]]:
    """The algorithm's name, and the layers above the presets."""
    layers, values = [], dict(assignments)
    if file := sources.config_file:
        layers += Library(file.parent, *library.folders).expand(file.stem)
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
    stored = None  # an algorithm whose settings a file gives in full, as a run's config.yaml does
    for layer in layers:
        section = layer.values.get("algo", {})
        algo = str(section.get("name", algo))
        if layer.file and "_target_" in section:
            stored = algo
    if stored not in (None, algo):
        raise UsageError(f"algo={algo} can't be applied to a config file that holds the settings of {stored}.")
    if not stored and algo not in (known := library.options("algo")):
        raise UsageError(f"unknown algorithm '{algo}'.{did_you_mean(algo, known)}\nKnown: {', '.join(known)}.")
    return algo, layers


def _spell_out(values: keys.Tree) -> keys.Tree:
    """Expand the short forms `algo: NAME` and `env: ID`."""
    values = dict(values)
    for section, key in (("algo", "name"), ("env", "id")):
        if section in values and not isinstance(values[section], dict):
            values[section] = {key: values[section]}
    if "steps" in values and values.get("schedule_steps") == values["steps"]:
        del values["schedule_steps"]  # so that a stored config, run again for longer, anneals for longer
    return values


def _default_layers(library: Library, algo: str, env: EnvName, preset: str) -> list[Layer]:
    """Each file of the algorithm is followed by its presets, so a variant overrules those it inherits."""
    layers = [base_layer()]
    if family := library.find(f"family/{env.family}"):
        layers.append(Layer(read_yaml(family), family))
    for layer in library.expand(f"algo/{algo}") if library.find(f"algo/{algo}") else []:
        layers.append(layer)
        if path := library.find(f"presets/{preset}/{layer.algo}"):
            presets = read_yaml(path)
            if unknown := presets.keys() - {"all", "families", "envs"}:
                raise UsageError(f"{path}: unknown section '{unknown.pop()}'. Use all, families or envs.")
            by_family, by_env = presets.get("families", {}), presets.get("envs", {})
            entries = (presets.get("all"), by_family.get(env.family), by_env.get(env.name))
            layers += [Layer(entry, path) for entry in entries if entry]
    return [*layers, Layer({"algo": {"name": algo}})]
