"""A presets file: settings for all envs, for families, and for single envs."""

import re
from pathlib import Path

from rlrun.compose.library import Layer
from rlrun.config.keys import Tree
from rlrun.config.reading import line_of, read_yaml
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


def preset_layers(path: Path, family: str | None, env_id: str) -> list[Layer]:
    """The entries that apply to an env, the most specific last."""
    presets = read_presets(path)
    spellings = [name for name in presets["envs"] if _bare(str(name)) == _bare(env_id)]
    by_env = [presets["envs"][name] for name in sorted(spellings, key=lambda name: name == env_id)]
    return [Layer(entry, path) for entry in (presets["all"], presets["families"].get(family), *by_env) if entry]


def _bare(env_id: str) -> str:
    """Without module, namespace or version."""
    return re.sub(r"^.*[:/]|(NoFrameskip)?(-v\d+)?$", "", env_id)
