"""The YAML files that a command can draw on, in the user's folders and in conf/, and the presets among them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path

from rlrun.compose.trust import working_folder
from rlrun.config.keys import CONTENTS, Tree
from rlrun.config.origins import OWN_PREFIX
from rlrun.config.reading import line_of, read_yaml
from rlrun.envs.catalog import FAMILIES, EnvName
from rlrun.envs.traits import TRAITS, Traits
from rlrun.errors import UsageError, did_you_mean

BUILT_IN = Path(str(files("rlrun.conf").joinpath("config.yaml"))).parent
SECTIONS = ("all", "spaces", "families", "envs", "given")


@dataclass(frozen=True)
class Layer:
    """Settings from one place, rooted at the top of the config."""

    values: Tree
    file: Path | None = None  # None: the command line
    traits: str | None = None  # for which the file gives them


@dataclass(frozen=True)
class Sources:
    """What the user gave besides overrides."""

    config_dir: Path | None = None
    config_file: Path | None = None
    mapping: Tree | None = None  # from Python, in place of a config file

    def __post_init__(self) -> None:
        if self.config_dir and not self.config_dir.is_dir():
            raise UsageError(f"--config-dir: {self.config_dir} is not a folder.")
        if self.config_file and not self.config_file.is_file():
            raise UsageError(f"there is no config file {self.config_file}.")

    def primary(self) -> Tree:
        """The user's own config, if there is one."""
        return read_yaml(self.config_file) if self.config_file else self.mapping or {}

    def flags(self) -> list[str]:
        """That name them from any folder."""
        paths = {"--config-dir": self.config_dir, "--config-name": self.config_file}
        return [f"{flag}={path.absolute()}" for flag, path in paths.items() if path]

    def code_folders(self) -> list[str]:
        """Where the user's Python files may be."""
        return [str(folder.resolve()) for folder in (self.config_dir, *working_folder()) if folder]


class Library:
    """Finds YAML files by name. Earlier folders hide later ones."""

    def __init__(self, *user_folders: Path) -> None:
        self.folders = [*dict.fromkeys(user_folders), BUILT_IN]
        self.options = cache(self._options)  # Each job of a sweep asks again.

    def find(self, name: str) -> Path | None:
        """The file for a name such as `algo/ppo`."""
        return next(reversed(self.find_all(name)), None)

    def find_all(self, name: str) -> list[Path]:
        """Every file of that name, lowest precedence first."""
        return [path for folder in reversed(self.folders) if (path := folder / f"{name}.yaml").is_file()]

    def holds(self, file: Path) -> bool:
        return any(file.resolve().is_relative_to(each.resolve()) for each in self.folders)

    def _options(self, group: str) -> list[str]:
        return sorted({path.stem for folder in self.folders for path in (folder / group).glob("*.yaml")})

    def groups(self, parent: str) -> list[str]:
        return sorted({path.parent.name for folder in self.folders for path in (folder / parent).glob("*/*.yaml")})

    def is_group(self, key: str) -> bool:
        name = key.partition("@")[0]
        return name == "env" or ("." not in name and bool(self.options(name)))

    def algo_named(self, name: str) -> str:
        """Letter case matters only where two files differ in nothing else."""
        matches = [each for each in self.options("algo") if each.lower() == name.lower()]
        return matches[0] if len(matches) == 1 else name


def origin_of(file: Path) -> str:
    return f"{OWN_PREFIX}conf/{file.relative_to(BUILT_IN).as_posix()}" if file.is_relative_to(BUILT_IN) else str(file)


def searchpath_folder(entry: str) -> Path:
    """Of an entry of `hydra.searchpath`."""
    scheme, _, location = entry.rpartition("://")
    try:
        folder = Path(str(files(location.replace("/", ".")))) if scheme == "pkg" else Path(location)
    except ModuleNotFoundError as error:
        raise UsageError(f"hydra.searchpath: {error}.") from error
    if not folder.is_dir():
        raise UsageError(f"hydra.searchpath: {entry} is not a folder.")
    return folder


def read_presets(path: Path) -> Tree:
    def fault(key: str, problem: str) -> UsageError:
        return UsageError(f"{path}, line {line_of(path, key)}: {problem}")

    presets = dict.fromkeys(SECTIONS) | read_yaml(path)
    for section, entries in presets.items():
        if section not in SECTIONS:
            raise fault(str(section), f"unknown section '{section}'. Use all, spaces, families, envs or given.")
        if not isinstance(entries, dict | None):
            raise fault(section, f"{section} should hold lines of the form 'key: value'.")
        for name, entry in entries.items() if entries and section != "all" else ():
            for word in str(name).split() if section == "spaces" else ():
                if word not in TRAITS:
                    hint = did_you_mean(word, TRAITS) or f" Use {', '.join(TRAITS)}, with spaces between them."
                    raise fault(f"{section}.{name}", f"unknown trait '{word}'.{hint}")
            if section == "families" and name not in FAMILIES:
                raise fault(f"{section}.{name}", f"unknown family '{name}'.{did_you_mean(str(name), FAMILIES)}")
            if section == "given" and name not in CONTENTS:
                raise fault(f"{section}.{name}", f"unknown entry '{name}'. Use {' or '.join(CONTENTS)}.")
            if not isinstance(entry, dict | None):
                raise fault(f"{section}.{name}", f"{name} should hold lines of the form 'key: value'.")
    return {section: entries or {} for section, entries in presets.items()}


def has_entries_for_spaces(library: Library, algos: Sequence[str], preset: str) -> bool:
    return any(read_presets(path)["spaces"] for algo in algos for path in _preset_files(library, algo, preset))


def _preset_files(library: Library, algo: str, preset: str) -> list[Path]:
    """`common` holds facts about envs, which apply under every preset."""
    return [path for name in ("common", preset) for path in library.find_all(f"presets/{name}/{algo}")]


def presets_of(
    library: Library, algo: str, preset: str, env: EnvName, traits: Traits, given: Sequence[str] = ()
) -> list[Layer]:
    """The entries of one algorithm's files that apply to an env and to the `given` keys, the most specific last."""
    layers = []
    for path in _preset_files(library, algo, preset):
        presets = read_presets(path)
        names = [name for name in presets["envs"] if _names_env(str(name), env)]
        is_known = env.family or str(env.spec.entry_point).startswith("rlrun.")
        if path.is_relative_to(BUILT_IN) and not is_known:
            names = []  # A stranger's env may share a name with one that ours were tuned on.
        by_env = [presets["envs"][name] for name in sorted(names, key=lambda name: name == env.id)]
        by_spaces = [Layer(each, path, name) for name, each in presets["spaces"].items() if set(name.split()) <= traits]
        by_name = presets["families"].get(env.family), *by_env, *map(presets["given"].get, given)
        layers += [Layer(presets["all"], path), *by_spaces, *(Layer(each, path) for each in by_name)]
    return [layer for layer in layers if layer.values]


def _names_env(name: str, env: EnvName) -> bool:
    """An entry may leave out the module, the namespace and the version."""
    (namespace, bare), (env_namespace, env_bare) = _split(name), _split(env.id)
    return bare == env_bare and namespace in ("", "ALE" if env.family == "atari" else env_namespace)


def _split(env_id: str) -> tuple[str, str]:
    namespace, _, name = env_id.rpartition(":")[2].rpartition("/")
    return namespace, re.sub(r"(NoFrameskip)?(-v\d+)?$", "", name)
