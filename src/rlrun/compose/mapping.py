"""A config that a program hands to `rlrun.train`: a mapping, or what its own `@hydra.main` composed."""

import os
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, read_write
from omegaconf.errors import OmegaConfBaseException

from rlrun.compose.configs import is_stored
from rlrun.compose.library import Sources
from rlrun.compose.plan import Composer
from rlrun.config import keys, secrets
from rlrun.config.keys import spell_out
from rlrun.errors import UsageError


def as_sources(config: Mapping[Any, Any]) -> Sources:
    """Keys may be nested or dotted."""
    plain = _plain(_resolved(config) if isinstance(config, DictConfig) else config)
    tree = plain
    if any("." in str(key) for key in plain):
        tree = keys.merge(*(spell_out(keys.nest(str(key), value)) for key, value in plain.items()))
    if is_stored(tree) and tree.get("schedule_steps", 0) is None:
        tree = _without_defaults(spell_out(tree))
    return Sources(mapping=tree)


def _resolved(config: DictConfig) -> Any:
    """As the program sees it, except that references to secrets stay references."""
    config = deepcopy(config)
    try:
        with read_write(config):
            config.merge_with(secrets.escape(OmegaConf.to_container(config)))
        tree: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise UsageError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    tree.pop("hydra", None)  # The program's own Hydra has acted on it.
    return tree


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple) or OmegaConf.is_list(value):
        return [_plain(each) for each in value]
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _without_defaults(tree: keys.Tree) -> keys.Tree:
    """The program's Hydra composed this from rlrun's conf/, without presets. Those defaults must not overrule them."""
    name = tree["algo"].get("name")
    composer, own = Composer(Sources()), set(_keys_set_by_program())
    defaults = keys.flatten(composer.compose(composer.split({"algo": name})).defaults)
    kept = {
        key: value
        for key, value in keys.flatten(tree).items()
        if key not in defaults or defaults[key] != value or keys.is_under(key, own)
    }
    return keys.merge(
        *(keys.nest(*item) for item in kept.items() if item[0] != "algo._target_"), {"algo": {"name": name}}
    )


def _keys_set_by_program() -> Iterator[str]:
    """By its command line and its own files, even to the values that they had."""
    if not (HydraConfig.initialized() and GlobalHydra.instance().is_initialized()):
        return
    hydra, loader = HydraConfig.get(), GlobalHydra.instance().config_loader()
    defaults = loader.compute_defaults_list(hydra.job.config_name, list(hydra.overrides.task), RunMode.RUN)
    yield from (each.key_or_group for each in defaults.config_overrides if each.key_or_group not in ("algo", "env"))
    for source in loader.get_sources():
        if source.provider not in ("hydra", "schema") and "rlrun.conf" not in source.path:
            for entry in defaults.defaults:
                if source.is_config(entry.config_path):
                    values = OmegaConf.to_container(source.load_config(entry.config_path).config)
                    yield from keys.flatten(spell_out(keys.nest(entry.package, values)))
