"""The configs that Hydra is shown: the YAML files, and those that need no file.

Those are the root, any env id, the presets that apply, and the choices of algorithm and env that files make.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from omegaconf import DictConfig

from rlrun.compose.library import BUILT_IN, Layer, Library, Sources, origin_of
from rlrun.compose.migration import migrate
from rlrun.compose.validation import validate
from rlrun.config import keys
from rlrun.config.keys import Tree, spell_out
from rlrun.config.origins import INCLUDED, Origins
from rlrun.config.reading import read_text, read_yaml
from rlrun.errors import UsageError

ROOT, PRIMARY = "rlrun", "your_config"
GLOBAL = "_global_"
STORED_SECTIONS = {"env", "algo", "eval", "checkpoint", "wandb"}
HYDRA_FOLDERS = {
    "run": {"dir": "runs/${now:%Y%m%d-%H%M%S}"},
    "sweep": {"dir": "runs/sweep-${now:%Y%m%d-%H%M%S}"},
}
DEFAULT_GROUPS = (ROOT, "family", "algo", "preset_for")

Presets = dict[str, list[Layer]]  # by the algorithm whose file they follow


class Config(NamedTuple):
    """A config as Hydra gets it."""

    body: Tree
    defaults: list[Any]
    package: str | None = None
    file: Path | None = None
    traits: str | None = None  # for which the file gives it


@dataclass(frozen=True)
class Configs:
    """Gives each config by name. The family and the presets are known only after a first composition."""

    library: Library
    sources: Sources
    env_is_overridden: bool
    family: str | None
    presets: Presets

    def load(self, name: str) -> Config | None:
        group, _, option = name.partition("/")
        if name == ROOT:
            return self._root()
        if name == PRIMARY:
            return self._primary()
        if group == "chosen":
            group, _, option = option.partition("/")
            choice = {f"override /{group}": None if option == "null" else unquote(option)}
            return Config({}, [self._with_algo_named(choice)])
        if group == "preset_for":
            algo, _, index = option.rpartition("/")
            layer = self.presets[algo][int(index)]
            return Config(layer.values, [], file=layer.file, traits=layer.traits)
        if (file := self.library.find(name)) == BUILT_IN / "config.yaml":
            return Config({}, [])  # The root already has it, below the presets.
        if file:
            return self._from_tree(read_yaml(file), name, file)
        return Config({"id": option}, []) if group == "env" and option else None

    def _root(self) -> Config:
        """conf/config.yaml, then the family, the algorithm with its presets, the env and the user's config."""
        base = read_yaml(BUILT_IN / "config.yaml")
        algo, _ = base.pop("defaults")
        family = [f"family/{self.family}@{GLOBAL}"] if self.library.find(f"family/{self.family}") else []
        users: list[Any] = [{"env": None}, PRIMARY]
        if self.env_is_overridden and "defaults" not in self.sources.primary():
            users.reverse()  # A plain file, such as a run's, is below an env from the command line.
        defaults = ["_self_", *family, algo, *users]
        return Config(base | {"hydra": HYDRA_FOLDERS}, defaults, file=BUILT_IN / "config.yaml")

    def _primary(self) -> Config:
        tree, file = self.sources.primary(), self.sources.config_file
        if is_stored(tree) and tree.keys() >= STORED_SECTIONS and "defaults" not in tree:
            tree = migrate(tree, file or "the config")
        if isinstance(hydra := tree.get("hydra"), dict):  # The library has those folders.
            tree = tree | {"hydra": {key: value for key, value in hydra.items() if key != "searchpath"}}
        return self._from_tree(tree, PRIMARY, file)

    def _from_tree(self, tree: Tree, name: str, file: Path | None) -> Config:
        body = {key: value for key, value in tree.items() if key != "defaults"}
        defaults, header = tree.get("defaults") or [], _package_header(file) if file else None
        if not isinstance(defaults, list):
            return Config(body, defaults, header, file)  # which Hydra refuses
        is_top_level = "/" not in name
        overrides = [each for each in defaults if _key_of(each).startswith("override ")]
        entries = [entry for each in defaults if each not in overrides and (entry := _as_override(each, is_top_level))]
        if "_self_" not in entries:
            entries.append("_self_")
        if header == GLOBAL or (is_top_level and not header):
            position = entries.index("_self_")
            entries[position:position] = self._take_choices(body)
            body = spell_out(body)
        if name.startswith("algo/"):  # So a variant inherits presets, and overrules them.
            algo = name.removeprefix("algo/")
            entries += [f"/preset_for/{algo}/{index}@{GLOBAL}" for index in range(len(self.presets.get(algo, [])))]
        return Config(body, [*entries, *map(self._with_algo_named, overrides)], header, file)

    def _with_algo_named(self, override: dict[str, Any]) -> dict[str, Any]:
        name = override.get("override /algo") or override.get("override algo")
        return {_key_of(override): self.library.algo_named(name)} if isinstance(name, str) else override

    def _take_choices(self, body: Tree) -> list[str]:
        """Remove the short forms `env: ID` and `algo: NAME`, and give the entries that make those choices."""
        choices = []
        if isinstance(body.get("env"), str) and "${" not in body["env"]:
            choices.append(_choice("env", body.pop("env")))
        if isinstance(body.get("algo"), str):
            choices.append(_choice("algo", body.pop("algo")))
        elif isinstance(body.get("algo"), dict) and (name := body["algo"].get("name")):
            # A stored config needs no file for its algorithm.
            lacks_file = is_stored(body) and not self.library.find(f"algo/{name}")
            choices.append(_choice("algo", "null" if lacks_file else name))
        return choices


def is_stored(tree: Tree) -> bool:
    """Whether it gives the algorithm's settings in full, as a run's config.yaml does."""
    return isinstance(tree.get("algo"), dict) and "_target_" in tree["algo"]


def chooses_env(config: Config) -> bool:
    return any(_key_of(each) in ("override env", "override /env") for each in config.defaults)


def _as_override(entry: Any, is_top_level: bool) -> Any:
    """The root has chosen an algorithm and an env, so a file that lists one overrides that choice."""
    key = _key_of(entry)
    if key.lstrip("/") not in ("algo", "env") or not (is_top_level or key.startswith("/")):
        return entry
    return None if entry[key] in (None, "???") else _choice(key.lstrip("/"), entry[key])


def _choice(group: str, option: object) -> str:
    """An override in a config of its own, so that those after it in the defaults list win."""
    return f"/chosen/{group}/{quote(str(option), safe='')}@{GLOBAL}"


def _key_of(entry: Any) -> str:
    return str(next(iter(entry), "")) if isinstance(entry, dict) else ""


def _package_header(file: Path) -> str | None:
    found = re.search(r"^\s*#\s*@package\s+(\S+)", read_text(file), re.MULTILINE)
    return found[1] if found else None


class Part(NamedTuple):
    """One of the configs that went into a composition."""

    name: str
    config: Config
    layer: Layer  # its values, at their place in the whole


@dataclass(frozen=True)
class Composed:
    """A whole config, before plain values from the command line are set."""

    tree: keys.Tree  # without `hydra`, and with `${...}` unresolved
    hydra: DictConfig
    parts: list[Part]  # lowest precedence first
    configs: Configs

    @cached_property
    def defaults(self) -> keys.Tree:
        """The config without the user's values."""
        layers = [part.layer.values for part in self.parts if part.name.partition("/")[0] in DEFAULT_GROUPS]
        return {key: value for key, value in keys.merge(*layers).items() if key != "hydra"}

    @cached_property
    def typed_defaults(self) -> keys.Tree:
        """As a run's settings would be without the user's values, so that the two can be compared."""
        tree = keys.merge(self.defaults, {"env": {"id": ""}, "algo": {"name": self.algo}})
        with suppress(UsageError):  # They may leave something for the user to give.
            return validate([Layer(tree)]).to_dict()
        return tree

    @cached_property
    def origins(self) -> Origins:
        """The last file to set each key, unless that is rlrun's config.yaml or its file for the algorithm."""
        found: dict[str, str | None] = {}
        included = []
        for name, config, layer in self.parts:
            origin: str | None = origin_of(config.file) if config.file else "the mapping given to rlrun.train"
            if config.traits:
                origin = f"{origin}, for {config.traits}"
            if not (config.file and config.file.is_relative_to(BUILT_IN)):
                included += [each for each in config.defaults if not re.match("_self_|/preset_for|/chosen", str(each))]
            elif name.partition("/")[0] in (ROOT, "algo"):
                origin = None
            if config.file or name == PRIMARY:
                chosen = dict.fromkeys(re.findall(r"(?:/chosen/|override /?)(algo|env)\b", repr(config.defaults)))
                found |= dict.fromkeys(keys.flatten(spell_out(chosen)) | keys.flatten(layer.values), origin)
        found[INCLUDED] = keys.spell(included) if included else None
        return {key: origin for key, origin in found.items() if origin}

    @cached_property
    def algo(self) -> str | None:
        return self.hydra.runtime.choices.get("algo")

    @property
    def lineage(self) -> list[str]:
        """The algorithm, after those that it is a variant of."""
        return [part.name.removeprefix("algo/") for part in self.parts if part.name.startswith("algo/")]

    def env_id(self, is_overridden: bool) -> str | None:
        """A choice of env overrules an `env.id` that came before it, though its other keys stay below those."""
        ids = [(part, (part.layer.values.get("env") or {}).get("id")) for part in reversed(self.parts)]
        chosen = next((env_id for part, env_id in ids if env_id and part.name.startswith("env/")), None)
        for part, env_id in ids:
            if chosen and (is_overridden or (chooses_env(part.config) and not env_id)):
                return chosen
            if env_id and not part.name.startswith("env/"):
                return env_id
        return chosen
