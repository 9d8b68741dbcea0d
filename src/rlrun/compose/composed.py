"""What Hydra made of the root and a choice for each group."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from omegaconf import DictConfig

from rlrun.compose.configs import ROOT, Config, chooses_env
from rlrun.compose.library import Layer
from rlrun.config import keys

DEFAULT_GROUPS = (ROOT, "family", "algo", "preset_for")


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

    @cached_property
    def defaults(self) -> keys.Tree:
        """The config without the user's values."""
        layers = [part.layer.values for part in self.parts if part.name.partition("/")[0] in DEFAULT_GROUPS]
        return {key: value for key, value in keys.merge(*layers).items() if key != "hydra"}

    @cached_property
    def algo(self) -> str | None:
        return self.hydra.runtime.choices.get("algo")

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
