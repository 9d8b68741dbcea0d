"""A presets file: settings for all envs, for families, and for single envs."""

import re
from pathlib import Path

from rlrun.compose.library import BUILT_IN, Layer, Library
from rlrun.config.keys import Tree
from rlrun.config.reading import line_of, read_yaml
from rlrun.envs.catalog import EnvName
from rlrun.envs.families import FAMILIES
from rlrun.errors import UsageError, did_you_mean

SECTIONS = ("all", "families", "envs")


def read_presets(path: Path) -> Tree:
    def fault(key: str, problem: str) -> UsageError:
        return UsageError(f"{path}, line {line_of(path, key)}: {problem}")

    presets = dict.fromkeys(SECTIONS) | read_yaml(path)
    for section, entries in presets.items():
        if section not in SECTIONS:
            raise fault(str(section), f"unknown section '{section}'. Use all, families or envs.")
        if not isinstance(entries, dict | None):
            raise fault(section, f"{section} should hold lines of the form 'key: value'.")
        for name, entry in entries.items() if entries and section != "all" else ():
            if section == "families" and name not in FAMILIES:
                raise fault(f"{section}.{name}", f"unknown family '{name}'.{did_you_mean(str(name), FAMILIES)}")
            if not isinstance(entry, dict | None):
                raise fault(f"{section}.{name}", f"{name} should hold lines of the form 'key: value'.")
    return {section: entries or {} for section, entries in presets.items()}


def presets_of(library: Library, algo: str, preset: str, env: EnvName) -> list[Layer]:
    """The entries of one algorithm's files that apply to an env, the most specific last.

    `common` holds facts about envs, which apply under every preset.
    """
    layers = []
    for path in [each for name in ("common", preset) for each in library.find_all(f"presets/{name}/{algo}")]:
        presets = read_presets(path)
        names = [name for name in presets["envs"] if _names_env(str(name), env)]
        is_known = env.family or str(env.spec.entry_point).startswith("rlrun.")
        if path.is_relative_to(BUILT_IN) and not is_known:
            names = []  # A stranger's env may share a name with one that ours were tuned on.
        by_env = [presets["envs"][name] for name in sorted(names, key=lambda name: name == env.id)]
        layers += [Layer(each, path) for each in (presets["all"], presets["families"].get(env.family), *by_env) if each]
    return layers


def _names_env(name: str, env: EnvName) -> bool:
    """An entry may leave out the module, the namespace and the version."""
    (namespace, bare), (env_namespace, env_bare) = _split(name), _split(env.id)
    return bare == env_bare and namespace in ("", "ALE" if env.family == "atari" else env_namespace)


def _split(env_id: str) -> tuple[str, str]:
    namespace, _, name = env_id.rpartition(":")[2].rpartition("/")
    return namespace, re.sub(r"(NoFrameskip)?(-v\d+)?$", "", name)
