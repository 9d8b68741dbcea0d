"""Running Hydra on rlrun's configs, without disturbing a calling program's own Hydra."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import gymnasium as gym
import hydra
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlrun.compose.configs import PRIMARY, ROOT, Composed, Configs, Part
from rlrun.compose.internals import setting_aside_callers_hydra
from rlrun.compose.library import Layer
from rlrun.config.keys import nest
from rlrun.config.reading import line_of
from rlrun.errors import UsageError, did_you_mean, missing_extra

LAUNCHER_EXTRAS = {"joblib": "joblib", "ray": "ray", "submitit_local": "slurm", "submitit_slurm": "slurm"}

# Hydra builds its plugins without arguments.
_configs: ContextVar[Configs | None] = ContextVar("configs", default=None)


class RlrunSource(ConfigSource):
    """Hydra's view of `Configs`."""

    def __init__(self, provider: str, path: str) -> None:
        super().__init__(provider, path)
        configs = _configs.get()
        assert configs is not None
        self.configs = configs

    @staticmethod
    def scheme() -> str:
        return "rlrun"

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return config_path in ("", "env") or bool(self.configs.library.options(config_path))

    def is_config(self, config_path: str) -> bool:
        return self.configs.load(config_path.removesuffix(".yaml")) is not None

    def load_config(self, config_path: str) -> ConfigResult:
        config = self.configs.load(config_path.removesuffix(".yaml"))
        assert config is not None
        try:
            defaults = {} if config.defaults == ["_self_"] else {"defaults": config.defaults}
            node = OmegaConf.create(config.body | defaults)
        except OmegaConfBaseException as error:
            place = f"{config.file}, line {line_of(config.file, str(error.full_key))}: " if config.file else ""
            raise UsageError(f"{place}{error.full_key} can't be stored: {str(error).splitlines()[0]}.") from error
        return ConfigResult(self.provider, self.full_path(), node, {"package": config.package})

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        library = self.configs.library
        groups, options = library.groups(config_path), library.options(config_path)
        if not config_path:
            groups = [*groups, "env"]
        elif config_path == "env":
            options = [*options, *known_ids()]
        return sorted({ObjectType.GROUP: groups, ObjectType.CONFIG: options, None: groups + options}[results_filter])


class RlrunSearchPath(SearchPathPlugin):
    """Puts `RlrunSource` first, within a `hydra_session` only."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if configs := _configs.get():
            search_path.prepend("rlrun", f"rlrun://{', '.join(map(str, configs.library.folders))}")


@contextmanager
def hydra_session(configs: Configs | None = None) -> Iterator[ConfigLoader]:
    """Within it, Hydra's global functions work on these configs."""
    for plugin in (RlrunSource, RlrunSearchPath):
        Plugins.instance().register(plugin)
    token = _configs.set(configs)
    try:
        with setting_aside_callers_hydra():
            hydra.initialize_config_module("rlrun.conf", job_name="rlrun", version_base="1.3")
            yield GlobalHydra.instance().config_loader()
    finally:
        _configs.reset(token)


@contextmanager
def refusing_hydra_errors(configs: Configs | None = None) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except RecursionError:
        raise UsageError("the defaults lists include each other in a circle.") from None
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        raise _refusal(error, configs) from error


def compose_root(configs: Configs, choices: list[str]) -> Composed:
    """`choices` are overrides of config groups and of Hydra's own keys."""
    with hydra_session(configs) as loader, refusing_hydra_errors(configs):
        overrides = with_plus_where_needed(loader, choices)
        config = hydra.compose(ROOT, overrides, return_hydra_config=True)
        entries = loader.compute_defaults_list(ROOT, overrides, RunMode.RUN).defaults
    parts = [
        Part(entry.config_path, part, Layer(nest(entry.package, part.body), part.file))
        for entry in entries
        if (part := configs.load(entry.config_path))
    ]
    tree: Any = OmegaConf.to_container(config)
    del tree["hydra"]
    return Composed(tree, config.hydra, parts, configs)


def with_plus_where_needed(loader: ConfigLoader, choices: list[str]) -> list[str]:
    """Hydra wants `+group=option` exactly if no defaults list has the group yet. rlrun takes either form."""
    overrides: list[str] = []
    for choice in choices:
        group = choice.partition("=")[0]
        if group not in ("algo", "env") and not group.startswith(("hydra/", "hydra.", "+", "~")):
            listed = loader.compute_defaults_list(ROOT, overrides, RunMode.MULTIRUN).overrides.known_choices
            choice = choice if group in listed else f"+{choice}"
        overrides.append(choice)
    return overrides


def _refusal(error: Exception, configs: Configs | None) -> UsageError:
    message = str(error) or str(error.__cause__)
    reason = re.sub(r"\w+ raised while composing config:\n", "", message).partition("\n")[0]
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        group, _, option = error.missing_cfg_file.rpartition("/")
        known = [each for each in error.options or [] if each != "ray_aws"]
        if group == "hydra/launcher" and option in LAUNCHER_EXTRAS:
            return missing_extra(f"hydra/launcher={option}", LAUNCHER_EXTRAS[option])
        if Path(group, f"{option}.yaml").is_file():
            return UsageError(f"{group}/{option}.yaml is in this folder. To use its YAML files, add --config-dir .")
        if known:
            kind = {"algo": "algorithm"}.get(group, group.removeprefix("hydra/"))
            return UsageError(f"unknown {kind} '{option}'.{did_you_mean(option, known)}\nKnown: {', '.join(known)}.")
    if configs and reason.startswith("In "):  # Hydra names a config, and the user needs its file.
        name, _, problem = reason.removeprefix("In ").partition(": ")
        if (config := configs.load(name.strip("'"))) and config.file:
            key = re.search(r"full_key: (\S+)", message)
            return UsageError(f"{config.file}, line {line_of(config.file, key[1] if key else 'defaults')}: {problem}")
    return UsageError(reason.replace(PRIMARY, str(configs and configs.sources.config_file)))


def known_ids() -> list[str]:
    """The registered envs, and Atari's games by their bare names."""
    return [*gym.registry, *(spec.name for spec in gym.registry.values() if spec.namespace == "ALE")]
