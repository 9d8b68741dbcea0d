"""What the user says under `hydra`: the mode, the output folder, the launcher and the sweeper."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import setup_globals
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlrun.compose.library import Layer
from rlrun.compose.overrides import Assignments, as_argument
from rlrun.compose.validation import absent_keys
from rlrun.config import keys, secrets
from rlrun.errors import UsageError, did_you_mean

log = logging.getLogger(__name__)

FOLDER_KEYS = ("hydra.run.dir", "hydra.sweep.dir")
FOLDER_REFERENCE = r"\$\{hydra:(runtime.output_dir|run.dir|sweep.)"
# rlrun keeps the working folder, and writes its own log and config.
WITHOUT_EFFECT = ("hydra.job.chdir", "hydra.job_logging", "hydra.hydra_logging", "hydra.verbose", "hydra.output_subdir")


@dataclass
class HydraBlock:
    """Hydra's node for one run, or for job number `job` of a sweep."""

    node: DictConfig
    layers: list[Layer]
    given: Assignments
    tree: keys.Tree  # the rest of the config
    job: int | None
    started: datetime

    @cached_property
    def users_values(self) -> dict[str, Any]:
        """The flat keys under `hydra` that files or overrides set."""
        in_files = keys.merge(*({"hydra": layer.values["hydra"]} for layer in self.layers if layer.values.get("hydra")))
        return keys.flatten(in_files) | {key: each for key, each in self.given.items() if key.startswith("hydra.")}

    @property
    def is_multirun(self) -> bool:
        return self.node.mode == RunMode.MULTIRUN

    def out(self) -> Any:
        """`out`, or the one of Hydra's folders that stands for it."""
        if not self._folder_key():
            return self.tree.get("out")
        return self.select(FOLDER_KEYS[self.job is not None]).replace("${", "\\${")

    def subdir(self) -> str | None:
        is_wanted = self.job is not None and ("hydra.sweep.subdir" in self.users_values or self._refers_to_folder)
        return self.config.hydra.sweep.subdir if is_wanted else None

    def select(self, key: str) -> Any:
        """A resolved value."""
        with self.resolving(always=True):
            value = OmegaConf.select(self.config, key, throw_on_missing=True)
            return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value

    def as_shown(self, resolve: bool) -> keys.Tree:
        """Hydra's node without its help texts."""
        with self.resolving(always=True):
            shown: Any = OmegaConf.to_container(self.config.hydra, resolve=resolve, enum_to_str=True)
        return {key: value for key, value in shown.items() if key not in ("help", "hydra_help")}

    def refuse_unknown(self, names: list[str]) -> None:
        known: Any = OmegaConf.to_container(self.node)
        given = keys.merge(*(keys.nest(name, None) for name in names))
        if name := next(absent_keys(given, {"hydra": known}), None):
            hint = did_you_mean(name, keys.flatten(known, "hydra."))
            raise UsageError(f"unknown key '{name}'.{hint} To add a key, write +{name}.")

    def warn_of_ignored(self) -> None:
        for key in WITHOUT_EFFECT:
            if any(value and keys.is_under(each, [key]) for each, value in self.users_values.items()):
                log.warning("%s has no effect: rlrun keeps the working folder, and writes its own log and config.", key)

    @contextmanager
    def resolving(self, always: bool = False) -> Iterator[None]:
        """Within it `${hydra:...}` means this node, and `${now:...}` the time of the command."""
        if always or re.search(r"\$\{(hydra|now):", repr(self.tree)):
            with self._as_current(self.config):
                yield
        else:
            yield

    @cached_property
    def config(self) -> DictConfig:
        """The whole config, with what Hydra fills in when it runs a job."""
        config = OmegaConf.create(secrets.escape(self.tree))
        if secrets.has_reference(self.users_values):
            config.hydra = secrets.escape(OmegaConf.to_container(self.node), "hydra")
        else:
            config.hydra = deepcopy(self.node)
        hydra, job = config.hydra, config.hydra.job
        lines = {key: _as_line(key, value) for key, value in self.given.items() if not key.startswith("hydra")}
        naming = job.config.override_dirname
        named = sorted(line for key, line in lines.items() if key not in naming.exclude_keys)
        job.override_dirname = naming.item_sep.join(named).replace("=", naming.kv_sep)
        hydra.overrides.task, hydra.runtime.cwd = list(lines.values()), str(Path.cwd())
        hydra.mode = RunMode.RUN if self.job is None else RunMode.MULTIRUN
        if isinstance(self.given.get("env"), str):
            hydra.runtime.choices.env = self.given["env"]
        job.num, job.id = self.job or 0, str(self.job or 0)

        folder = hydra.run if self.job is None else hydra.sweep
        if (key := self._folder_key()) in self.given:
            folder.dir = secrets.escape(self.given[key])
        elif not key and self.tree.get("out"):
            folder.dir = secrets.escape(self.tree["out"])
        with self._as_current(config):
            folder.dir = str(folder.dir).replace("${", "\\${")
            subdir = "" if self.job is None else keys.folder_name(str(hydra.sweep.subdir))
            hydra.runtime.output_dir = str(Path(folder.dir, subdir).expanduser().absolute())
            if subdir:
                hydra.sweep.subdir = subdir
        return config

    @property
    def _refers_to_folder(self) -> bool:
        return bool(re.search(FOLDER_REFERENCE, repr(self.tree)))

    def _folder_key(self) -> str | None:
        """Which of Hydra's keys decides the folder, if `out` doesn't."""
        own, other = FOLDER_KEYS if self.job is None else reversed(FOLDER_KEYS)
        if overridden := [key for key in (own, other) if key in self.given]:
            if self.given.get("out") not in (None, self.given[overridden[0]]):
                raise UsageError(f"out and {overridden[0]} both name the folder. Give one of them.")
            return overridden[0]
        has_out = self.tree.get("out") and not re.search(FOLDER_REFERENCE, str(self.tree["out"]))
        return own if not has_out and (own in self.users_values or self._refers_to_folder) else None

    @contextmanager
    def _as_current(self, config: DictConfig) -> Iterator[None]:
        current = HydraConfig.instance()
        callers, current.cfg = current.cfg, config  # type: ignore[assignment]
        OmegaConf.register_new_resolver("now", lambda pattern: self.started.strftime(pattern), replace=True)
        try:
            yield
        except OmegaConfBaseException as error:
            raise UsageError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
        finally:
            current.cfg = callers
            setup_globals()  # Hydra's own resolvers


def _as_line(key: str, value: Any) -> str:
    """An argument, for Hydra's node. It may name a folder, so its secrets stay references."""
    return secrets.escape(as_argument(key, value), everywhere=secrets.escape(value, key) != value)
