"""From the user's files and overrides to a run's settings.

Hydra composes the root once to learn the algorithm, the env and the preset, again with the presets that those select,
and a last time with those for the env's spaces. Compositions are cached and plain values are set afterwards, so a large
sweep pays for Hydra only once.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from omegaconf import DictConfig

from rlrun.compose.configs import ROOT, STORED_SECTIONS, Composed, Configs, Presets, is_stored
from rlrun.compose.hydra_block import HydraBlock
from rlrun.compose.library import (
    BUILT_IN,
    Layer,
    Library,
    Sources,
    has_entries_for_spaces,
    presets_of,
    searchpath_folder,
)
from rlrun.compose.migration import migrate
from rlrun.compose.named_code import Code, named_code
from rlrun.compose.overrides import DELETE, Assignments, for_hydra, override_layer, with_values
from rlrun.compose.session import compose_root, known_ids
from rlrun.compose.stored import check_config_applies
from rlrun.compose.trust import Stored, consent, name_code
from rlrun.compose.validation import refuse_unknown_algo_keys, resolve, validate, validate_without_algorithm
from rlrun.config import keys, secrets
from rlrun.config.origins import COMMAND_LINE, OWN_PREFIX, Origins, asked_for, traced
from rlrun.config.reading import read_yaml
from rlrun.config.schema import FEW_ENVS, NO_ENV, Settings
from rlrun.envs.catalog import EnvName, identify
from rlrun.envs.contests import family_of_game
from rlrun.envs.traits import Traits, traits_of
from rlrun.errors import UsageError
from rlrun.system.imports import search_in

Result = TypeVar("Result")

OWN_RECIPES = ("contest", "team", "mjlab")  # families whose presets owe nothing to the spaces
WITHOUT_SPACES = "the env could not be built when the settings were chosen, so they lack the defaults for its spaces."


@dataclass(frozen=True)
class Plan:
    """All that is needed to start a run."""

    settings: Settings
    group: str  # names the settings, seed aside
    name: str  # names the run among those of one command
    code_folders: list[str]
    origins: Origins | None  # None for a job of a sweep that is older than they are
    changed: tuple[str, ...] = ()  # the keys that the user gave other values than their defaults
    subdir: str | None = None  # a job's folder in its sweep, if Hydra's `sweep.subdir` decides it
    warning: str | None = None  # for when the run goes ahead


class Overrides(NamedTuple):
    """A command's overrides, sorted by who applies them."""

    given: Assignments
    choices: Assignments  # of config groups and of Hydra's own keys, which Hydra composes with
    values: Assignments  # plain ones, which are set afterwards

    def for_hydra(self) -> list[str]:
        return [for_hydra(key, value, "++" if key.startswith("hydra.") else "") for key, value in self.choices.items()]


class Composer:
    """Composes the configs of one command. `typed` are the keys on its command line."""

    def __init__(self, sources: Sources, searchpath: list[str] | None = None, typed: Collection[str] = ()) -> None:
        self.sources, self.code_folders, self.typed = sources, sources.code_folders(), typed
        search_in(self.code_folders)
        if sources.config_dir:
            consent().folders.append(sources.config_dir.resolve())
        self.stored = _run_of(sources)
        folders = [sources.config_dir]
        if not self.stored or consent().trust:
            folders.insert(0, sources.config_file and sources.config_file.parent)
            searchpath = searchpath or keys.flatten(sources.primary()).get("hydra.searchpath")
        searchpath = searchpath or []
        self.library = Library(*filter(None, folders), *(searchpath_folder(str(each)) for each in searchpath))
        is_built_in = sources == Sources() and not searchpath
        self.cache = _built_in_cache(max(path.stat().st_mtime for path in BUILT_IN.rglob("*"))) if is_built_in else {}
        self.started = datetime.now()  # so that `${now:...}` is one time for all jobs

    def plan(self, given: Assignments, job: int | None = None) -> Plan:
        """`job` is the run's number in a sweep."""
        overrides = self.split(given)
        traits = self.traits(overrides, job)
        composed, block, layers = self._draft(overrides, job, traits)
        tree = block.tree | {"out": block.out()}
        with block.resolving():
            settings = validate([Layer(tree)], layers)
            actual = keys.flatten(config := settings.to_dict())
            typed = {
                each: self.origin_of_override(composed, key)
                for key, value in given.items()
                if key in overrides.values or key in ("algo", "env")
                for each in keys.flatten(override_layer({key: value}).values)
            }
            origins = traced(composed.origins | typed, tree, actual)
            secrets.refuse_literal({key: actual.get(key) for key in origins} | block.users_values)
            name_code(named_code(config))
            inherited = _older_network(actual, origins)
            if settings.init_from and not consent().stored_code:  # With trust=true, this brings its stored network.
                network = keys.merge({"algo": config["algo"]}, override_layer(inherited).values)
                Stored.at(Path(settings.init_from)).admit(named_code(network))
            scaled, pinned = _for_many_envs(settings, origins)
            if inherited or scaled or consent().stored_code:
                settings = validate([Layer(tree), override_layer(inherited | scaled)], layers)
                actual |= inherited | scaled
                origins |= dict.fromkeys(inherited, "the run of init_from")
                origins |= dict.fromkeys(scaled, f"{OWN_PREFIX}default for {settings.env.num_envs:,} envs")

        usual = keys.flatten(composed.typed_defaults) | {key: actual[key] for key in ("algo.name", "env.id")}
        usual |= scaled | dict.fromkeys(pinned)
        changed, learning = keys.differing_keys([usual, actual]), keys.learning_settings(actual)
        named = {key: learning[key] for key in sorted(changed) if key in learning and key != "seed"}
        group = f"{settings.algo.name}-{settings.env.id} {keys.describe(named)}".strip()
        name = f"{group} seed={settings.seed}"
        warning = WITHOUT_SPACES if traits is None else None
        return Plan(settings, group, name, self.code_folders, origins, tuple(changed), block.subdir(), warning)

    def traits(self, overrides: Overrides, job: int | None = None) -> Traits | None:
        """The env is built to find them, if any preset asks. None if that fails."""
        composed, block, layers = self._draft(overrides, job)
        with block.resolving():
            tree = resolve([Layer(block.tree | {"out": block.out()})], layers)
            settings = validate_without_algorithm(tree, layers)
        env, about = settings.env, (self.library, composed.lineage, settings.preset)
        is_asked = self._cached(about[1:], lambda: has_entries_for_spaces(*about))
        if env.id == NO_ENV or composed.configs.family in OWN_RECIPES or not is_asked:
            return Traits()
        traits = self._cached((env, self.started), lambda: traits_of(env))
        # A user's encoder is promised grids as part of the vector, unless it asks for them with grid_convs.
        has_own_encoder = any(code.key.startswith("algo.encoder") for code in named_code(tree["algo"], "algo"))
        return traits - {"grid"} if traits and has_own_encoder else traits

    def refuse_misspellings(self, given: Assignments) -> None:
        """The part of `plan`'s checks that needs no torch."""
        _, block, layers = self._draft(self.split(given), job=0)
        with block.resolving():
            validate_without_algorithm(resolve([Layer(block.tree)], layers), layers)

    def hydra_block(self, given: Assignments, job: int | None = None, settings: Settings | None = None) -> HydraBlock:
        """It needs no env, and imports none of the user's code."""
        overrides = self.split(given)
        composed = self.compose(overrides)
        return self._block(composed, given, settings.to_dict() if settings else _tree(composed, overrides), job)

    def config_for_callbacks(self, given: Assignments, settings: Settings, job: int | None = None) -> DictConfig | None:
        """A run's settings with Hydra's node, if there are `hydra.callbacks`."""
        block = self.hydra_block(given, job, settings)
        if not block.node.callbacks:
            return None
        block.config.hydra.callbacks = block.node.callbacks  # whose references to secrets Hydra is to resolve
        return block.config

    def options(self, group: str) -> list[str]:
        """What `glob()` chooses from."""
        return self.library.options(group) or (known_ids() if group == "env" else [])

    def split(self, given: Assignments) -> Overrides:
        choices, values = {}, {}
        for key, value in given.items():
            if key.startswith(("hydra/", "hydra.")) or (self.library.is_group(key) and not isinstance(value, dict)):
                choices[key] = value if value is DELETE or key not in ("algo", "env") else keys.spell(value)
            else:
                values[key] = value
        if isinstance(env := choices.get("env"), str) and not self.library.find(f"env/{env}"):
            # An id needs no file, so all ids share one composition.
            choices["env"], values = DELETE, {"env.id": given["env"] and env} | values
        if name := keys.flatten(override_layer(values).values).get("algo.name") or choices.get("algo"):
            choices["algo"] = self.library.algo_named(str(name))
            if is_stored(primary := self.sources.primary()) and primary["algo"].get("name") == choices["algo"]:
                del choices["algo"]  # It may have no file here.
        choices.pop("hydra.searchpath", None)
        return Overrides(given, choices, values)

    def compose(self, overrides: Overrides, family: str | None = None, presets: Presets | None = None) -> Composed:
        configs = Configs(self.library, self.sources, "env" in overrides.choices, family, presets or {})
        key = overrides.choices, family, configs.presets
        composed = self._cached(key, lambda: compose_root(configs, overrides.for_hydra()))
        if self.stored:
            self._admit(self.stored, composed, overrides)
        return composed

    def _admit(self, stored: Stored, composed: Composed, overrides: Overrides) -> None:
        """A run's config.yaml may be someone else's, and so may any file that it leads to."""
        name_code(named_code(override_layer(overrides.given).values))
        codes = list(named_code(_tree(composed, overrides)))
        if searchpath := keys.flatten(self.sources.primary()).get("hydra.searchpath"):
            codes.append(Code("hydra.searchpath", keys.spell(searchpath)))
        for name, _, layer in composed.parts:
            if not layer.file:
                codes += named_code(layer.values) if name.startswith("env/") else []
            elif not layer.file.resolve().is_relative_to(stored.path.resolve()) and self.library.holds(layer.file):
                name_code(named_code(layer.values))
            else:
                codes += [Code("hydra", keys.spell(layer.values["hydra"]))] if layer.values.get("hydra") else []
        stored.admit(codes)

    def compose_for_env(self, overrides: Overrides, traits: Traits | None = None) -> tuple[Composed, EnvName | None]:
        """With the family and the presets of the env, if one was chosen."""
        plain = self.compose(overrides)
        tree = _tree(plain, overrides)

        def resolved(needed: object) -> keys.Tree:
            if "${" not in str(needed):
                return tree
            with self._block(plain, overrides.given, tree, None).resolving():
                return resolve([Layer(tree)])

        tree = resolved([tree["env"].get("id"), tree["preset"]])
        given = [key for key in keys.CONTENTS if tree.get(key)]
        if not (tree["env"].get("id") or "data" in given):
            return plain, None
        env_id, preset = str(tree["env"].get("id") or NO_ENV), str(tree["preset"])
        asked, known = (tree["env"].get("kwargs"), tree["env"].get("probe")), traits or Traits()
        game = self._cached(
            (env_id, asked, self.started), lambda: family_of_game(identify(env_id), lambda: resolved(asked)["env"])
        )

        def with_presets() -> tuple[Composed, EnvName]:
            env = identify(env_id)
            for name, config, layer in plain.parts:
                if name.startswith("env/") and not config.file:
                    identify(config.body["id"])  # Any name passes for an id, even a misspelt file's.
                elif is_stored(layer.values) and not name.startswith("algo/"):
                    check_config_applies(layer, tree["algo"]["name"], env, preset, plain.defaults)
            like = env.twin or replace(env, family=env.family or game)
            found = {algo: presets_of(self.library, algo, preset, like, known, given) for algo in plain.lineage}
            return self.compose(overrides, like.family, {algo: each for algo, each in found.items() if each}), env

        # What an id means may change between a program's commands.
        return self._cached((overrides.choices, env_id, preset, game, sorted(known), given, self.started), with_presets)

    def _draft(
        self, overrides: Overrides, job: int | None, traits: Traits | None = None
    ) -> tuple[Composed, HydraBlock, list[Layer]]:
        """The config before it is resolved and typed, and the layers that errors in it are traced to."""
        composed, env = self.compose_for_env(overrides, traits)
        if env is None:
            raise UsageError("no env was chosen. Try: rlrun algo=ppo env=CartPole-v1")
        tree = with_values(_tree(composed, overrides), {"env.id": env.id}, {})
        layers = [*(layer for *_, layer in composed.parts), override_layer(overrides.values)]
        refuse_unknown_algo_keys(tree, composed.defaults, layers)
        return composed, self._block(composed, overrides.given, tree, job), layers

    def _cached(self, inputs: object, make: Callable[[], Result]) -> Result:
        if (key := repr(inputs)) not in self.cache:
            self.cache[key] = make()
        return self.cache[key]

    def _block(self, composed: Composed, given: Assignments, tree: keys.Tree, job: int | None) -> HydraBlock:
        layers = [layer for name, _, layer in composed.parts if name != ROOT]
        return HydraBlock(composed.hydra, layers, given, tree, job, self.started)

    def origin_of_override(self, composed: Composed, key: str) -> str:
        listed_in = None if key in self.typed else composed.origins.get(f"hydra.sweeper.params.{key}")
        return listed_in or COMMAND_LINE


def compose(given: Assignments, sources: Sources) -> Plan:
    return Composer(sources).plan(given)


def _tree(composed: Composed, overrides: Overrides) -> keys.Tree:
    env = {"env.id": composed.env_id(is_overridden="env" in overrides.choices)}
    algo = {"algo.name": composed.algo} if composed.algo else {}
    return with_values(with_values(composed.tree, env, {}), overrides.values | algo, composed.defaults)


def _run_of(sources: Sources) -> Stored | None:
    """The run or sweep that the config file is from. A run's config.yaml may also have been sent alone."""
    if not (file := sources.config_file):
        return None
    is_elsewhere = str(file.absolute().parent.resolve()) not in sources.code_folders()
    is_whole = is_stored(tree := sources.primary()) and tree.keys() >= STORED_SECTIONS
    is_alone = file.name == "config.yaml" and is_elsewhere and is_whole
    return Stored.around(file) or (Stored.at(file.parent) if is_alone else None)


def _for_many_envs(settings: Settings, origins: Origins) -> tuple[Assignments, set[str]]:
    """The defaults that follow the number of envs, and those of their keys that the user has set instead."""
    if settings.env.num_envs <= FEW_ENVS or settings.preset == "published":
        return {}, set()
    asked = asked_for(origins)
    scaled = keys.flatten(settings.algo.for_many_envs(settings.env.num_envs, asked), "algo.")
    return {key: value for key, value in scaled.items() if key not in asked}, asked & scaled.keys()


def _older_network(actual: dict[str, Any], origins: Origins) -> Assignments:
    """Weights from an earlier release need the network that they had, whatever today's defaults are."""
    if not (actual["init_from"] and (file := Path(actual["init_from"], "config.yaml")).is_file()):
        return {}
    stored, asked = read_yaml(file), asked_for(origins)
    theirs = keys.flatten(migrate(stored, file))
    if theirs == keys.flatten(stored) or theirs.get("algo.name") != actual["algo.name"]:
        return {}
    return {key: theirs[key] for key in (theirs.keys() & actual.keys()) - asked if keys.is_under(key, keys.NETWORK)}


@lru_cache(maxsize=1)
def _built_in_cache(last_edit: float) -> dict[str, Any]:
    """Shared by a program's calls, as long as conf/ is not edited."""
    return {}
