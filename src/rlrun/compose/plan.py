"""From the user's files and overrides to a run's settings.

Hydra composes the root twice: once to learn the algorithm, the env and the preset, and again with the presets that
those select. Both are cached and plain values are set afterwards, so a large sweep pays for Hydra only once.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path

from omegaconf import DictConfig

from rlrun.compose.configs import ROOT, Composed, Configs, is_stored
from rlrun.compose.hydra_block import HydraBlock
from rlrun.compose.library import BUILT_IN, Layer, Library, Sources, presets_of, searchpath_folder
from rlrun.compose.migration import starting_from
from rlrun.compose.overrides import DELETE, Assignments, for_hydra, override_layer, with_values
from rlrun.compose.session import compose_root, known_ids
from rlrun.compose.stored import announce_config, check_config_applies
from rlrun.compose.validation import (
    refuse_unknown_algo_keys,
    resolve,
    validate,
    validate_without_algorithm,
)
from rlrun.config import keys
from rlrun.config.reading import read_yaml
from rlrun.config.schema import Settings
from rlrun.envs.catalog import EnvName, identify
from rlrun.errors import UsageError
from rlrun.system.imports import search_in


@dataclass(frozen=True)
class Plan:
    """All that is needed to start a run."""

    settings: Settings
    group: str  # names the settings, seed aside
    name: str  # names the run among those of one command
    code_folders: list[str]
    changed: tuple[str, ...] = ()  # the keys that the user gave other values than their defaults
    subdir: str | None = None  # a job's folder in its sweep, if Hydra's `sweep.subdir` decides it


class Composer:
    """Composes the configs of one command."""

    def __init__(self, sources: Sources, searchpath: list[str] | None = None) -> None:
        self.sources, self.code_folders = sources, sources.code_folders()
        search_in(self.code_folders)
        searchpath = searchpath or keys.flatten(sources.primary()).get("hydra.searchpath") or []
        folders = [sources.config_file and sources.config_file.parent, sources.config_dir]
        self.library = Library(*filter(None, folders), *(searchpath_folder(str(each)) for each in searchpath))
        is_built_in = sources == Sources() and not searchpath
        self.cache = _built_in_cache(max(path.stat().st_mtime for path in BUILT_IN.rglob("*"))) if is_built_in else {}
        self.groups = {"env": True}  # whether each key is a config group
        self.is_announced = sources.config_file is None
        self.started = datetime.now()  # so that `${now:...}` is one time for all jobs
        self.selections: dict[str, tuple[Composed, EnvName]] = {}
        self.completed_defaults: dict[tuple[int, str], keys.Tree] = {}

    def plan(self, given: Assignments, job: int | None = None) -> Plan:
        """`job` is the run's number in a sweep."""
        composed, block, origins = self._draft(given, job)
        tree = block.tree | {"out": block.out()}
        with block.resolving():
            settings = validate([Layer(tree)], origins)
        if settings.init_from and (source := Path(settings.init_from) / "config.yaml").is_file():
            settings = validate([Layer(starting_from(read_yaml(source), settings.to_dict(), composed.defaults))])

        trees = self._completed_defaults(composed, settings), settings.to_dict()
        usual, actual = map(keys.learning_settings, trees)
        changed = sorted(set(keys.differing_keys([usual, actual])) & set(actual) - {"seed", "env.id"})
        group = f"{settings.algo.name}-{settings.env.id} {keys.describe({key: actual[key] for key in changed})}".strip()
        all_changed = tuple(keys.differing_keys([keys.flatten(each) for each in trees]))
        return Plan(settings, group, f"{group} seed={settings.seed}", self.code_folders, all_changed, block.subdir())

    def refuse_misspellings(self, given: Assignments) -> None:
        """The part of `plan`'s checks that needs no torch."""
        _, block, origins = self._draft(given, job=0)
        with block.resolving():
            validate_without_algorithm(resolve([Layer(block.tree)], origins), origins)

    def hydra_block(self, given: Assignments, job: int | None = None, settings: Settings | None = None) -> HydraBlock:
        """It needs no env, and imports none of the user's code."""
        composed = self._compose(given)
        return self._block(composed, given, settings.to_dict() if settings else self._tree(composed, given), job)

    def config_for_callbacks(self, given: Assignments, settings: Settings, job: int | None = None) -> DictConfig | None:
        """A run's settings with Hydra's node, if there are `hydra.callbacks`."""
        return self.hydra_block(given, job, settings).config if self._compose(given).hydra.callbacks else None

    def defaults(self, given: Assignments) -> keys.Tree:
        """Without presets."""
        return self._compose(given).defaults

    def lineage(self, given: Assignments) -> list[str]:
        """The algorithm, after those that it is a variant of."""
        return [name.removeprefix("algo/") for name, *_ in self._compose(given).parts if name.startswith("algo/")]

    def options(self, group: str) -> list[str]:
        """What `glob()` chooses from."""
        return self.library.options(group) or (known_ids() if group == "env" else [])

    def env_id(self, given: Assignments) -> str | None:
        return keys.flatten(self._tree(self._compose(given), given)).get("env.id")

    def request(self, given: Assignments) -> tuple[Configs, list[str], Assignments]:
        """The configs with their presets, the overrides that Hydra composes them with, and the plain values."""
        configs, choices = self._request(given)
        if self.env_id(given):
            configs = self._with_presets(configs, given)[0]
        return configs, choices, self._split(given)[1]

    def _draft(self, given: Assignments, job: int | None) -> tuple[Composed, HydraBlock, list[Layer]]:
        """The config before it is resolved and typed, and the layers that errors in it are traced to."""
        composed, env = self._compose_with_presets(given)
        tree = self._tree(composed, given, env)
        origins = [*(layer for *_, layer in composed.parts), override_layer(self._split(given)[1])]
        refuse_unknown_algo_keys(tree, composed.defaults, origins)
        return composed, self._block(composed, given, tree, job), origins

    def _request(self, given: Assignments) -> tuple[Configs, list[str]]:
        choices = self._split(given)[0]
        overrides = [for_hydra(key, value, "++" * key.startswith("hydra.")) for key, value in choices.items()]
        return Configs(self.library, self.sources, "env" in choices), overrides

    def _split(self, given: Assignments) -> tuple[Assignments, Assignments]:
        """The overrides that Hydra composes with, and those of plain values."""
        choices, values = {}, {}
        for key, value in given.items():
            if key.startswith(("hydra/", "hydra.")) or (self._is_group(key) and not isinstance(value, dict)):
                choices[key] = value if value is DELETE or key not in ("algo", "env") else keys.spell(value)
            else:
                values[key] = value
        if isinstance(env := choices.get("env"), str) and not self.library.find(f"env/{env}"):
            # An id needs no file, so all ids share one composition.
            choices["env"], values = DELETE, {"env.id": given["env"] and env} | values
        if name := keys.flatten(override_layer(values).values).get("algo.name"):
            choices["algo"] = str(name)
        primary = self.sources.primary() if "algo" in choices else {}
        if is_stored(primary) and primary["algo"].get("name") == choices["algo"]:
            del choices["algo"]  # It may have no file here.
        choices.pop("hydra.searchpath", None)
        return choices, values

    def _is_group(self, key: str) -> bool:
        if key not in self.groups:
            self.groups[key] = "." not in key and bool(self.library.options(key.partition("@")[0]))
        return self.groups[key]

    def _compose(self, given: Assignments, configs: Configs | None = None) -> Composed:
        plain, choices = self._request(given)
        configs = configs or plain
        family = configs.family if self.library.find(f"family/{configs.family}") else None
        key = repr((choices, family, configs.presets))
        if key not in self.cache:
            self.cache[key] = compose_root(configs, choices)
        return self.cache[key]

    def _compose_with_presets(self, given: Assignments) -> tuple[Composed, EnvName]:
        choices, values = self._split(given)
        selection = repr((choices, {key: each for key, each in values.items() if key in ("env", "env.id", "preset")}))
        if selection not in self.selections or "${" in selection + repr(self._compose(given).tree):
            configs, env = self._with_presets(self._request(given)[0], given)
            self.selections[selection] = self._compose(given, configs), env
        return self.selections[selection]

    def _with_presets(self, configs: Configs, given: Assignments) -> tuple[Configs, EnvName]:
        composed = self._compose(given)
        tree = self._tree(composed, given)
        if not self.is_announced:
            announce_config(tree, self.code_folders)
            self.is_announced = True
        flat = keys.flatten(tree)
        if "${" in f"{flat.get('env.id')}{flat['preset']}":
            with self._block(composed, given, tree, None).resolving():
                flat = keys.flatten(resolve([Layer(tree)]))
        if not flat.get("env.id"):
            raise UsageError("no env was chosen. Try: rlrun algo=ppo env=CartPole-v1")
        env, preset = identify(str(flat["env.id"])), str(flat["preset"])
        algos = self.lineage(given)
        presets = {algo: layers for algo in algos if (layers := presets_of(self.library, algo, preset, env))}
        for name, config, layer in composed.parts:
            if name.startswith("env/") and not config.file:
                identify(config.body["id"])  # Any name passes for an id, even a misspelt file's.
            elif is_stored(layer.values) and not name.startswith("algo/"):
                check_config_applies(layer, flat["algo.name"], env, preset, composed.defaults)
        return replace(configs, family=env.family, presets=presets), env

    def _tree(self, composed: Composed, given: Assignments, env: EnvName | None = None) -> keys.Tree:
        choices, values = self._split(given)
        chosen = {"env": {"id": composed.env_id(is_overridden="env" in choices)}}
        tree = keys.merge(composed.tree, chosen, {"algo": {"name": composed.algo}} if composed.algo else {})
        tree = with_values(tree, values, composed.defaults)
        return keys.merge(tree, {"env": {"id": env.id}}) if env else tree

    def _block(self, composed: Composed, given: Assignments, tree: keys.Tree, job: int | None) -> HydraBlock:
        layers = [layer for name, _, layer in composed.parts if name != ROOT]
        return HydraBlock(composed.hydra, layers, given, tree, job, self.started)

    def _completed_defaults(self, composed: Composed, settings: Settings) -> keys.Tree:
        """As a run's settings would be without the user's values, so that the two can be compared."""
        key = id(composed), settings.env.id
        if key not in self.completed_defaults:
            chosen = {"env": {"id": settings.env.id}, "algo": {"name": settings.algo.name}}
            tree = keys.merge(composed.defaults, chosen)
            with suppress(UsageError):  # They may leave something for the user to give.
                tree = validate([Layer(tree)]).to_dict()
            self.completed_defaults[key] = tree
        return self.completed_defaults[key]


def compose(given: Assignments, sources: Sources) -> Plan:
    return Composer(sources).plan(given)


@lru_cache(maxsize=1)
def _built_in_cache(last_edit: float) -> dict[str, Composed]:
    """Shared by a program's calls, as long as conf/ is not edited."""
    return {}
