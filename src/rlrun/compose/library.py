"""The YAML files that a command can draw on: the user's folder, then conf/."""

import re
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.core_plugins.importlib_resources_config_source import ImportlibResourcesConfigSource
from hydra._internal.core_plugins.structured_config_source import StructuredConfigSource
from hydra._internal.defaults_list import create_defaults_list
from hydra._internal.sources_registry import SourcesRegistry
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlrun.config.keys import Tree, nest
from rlrun.config.reading import line_of, read_text, read_yaml
from rlrun.errors import UsageError

BUILT_IN = Path(str(files("rlrun.conf").joinpath("config.yaml"))).parent


@dataclass(frozen=True)
class Layer:
    """Settings from one place, rooted at the top of the config."""

    values: Tree
    file: Path | None = None  # None: the command line
    algo: str | None = None  # the algorithm that this file defines, if any


class Library:
    """Finds YAML files by name."""

    def __init__(self, *user_folders: Path) -> None:
        self.folders = [*user_folders, BUILT_IN]

    def find(self, name: str) -> Path | None:
        """The file for a name such as `algo/ppo`."""
        return next(reversed(self.find_all(name)), None)

    def find_all(self, name: str) -> list[Path]:
        """Every file of that name, lowest precedence first."""
        return [path for folder in reversed(self.folders) if (path := folder / f"{name}.yaml").is_file()]

    def options(self, group: str) -> list[str]:
        return sorted({path.stem for folder in self.folders for path in (folder / group).glob("*.yaml")})

    def expand(self, name: str) -> list[Layer]:
        """A file and those that its Hydra defaults list brings in, lowest precedence first."""
        for source in (_FileSource, ImportlibResourcesConfigSource, StructuredConfigSource):
            SourcesRegistry.instance().register(source)
        search_path = ConfigSearchPathImpl()
        for folder in self.folders:
            search_path.append("main", f"{_FileSource.scheme()}://{folder}")
        search_path.append("schema", "structured://")
        repository = ConfigLoaderImpl(search_path).repository
        try:
            entries = create_defaults_list(repository, f"{name}.yaml", [], False, skip_missing=False).defaults
        except (HydraException, OmegaConfBaseException, ValueError) as error:
            if isinstance(error, UsageError):
                raise
            path = self.find(name)
            assert path is not None
            reason = str(error).splitlines()[0]
            raise UsageError(f"{path}, line {line_of(path, 'defaults')}: {reason}") from error
        return [self._layer(str(entry.config_path).removesuffix(".yaml"), entry.package) for entry in entries]

    def _layer(self, name: str, package: str | None) -> Layer:
        path = self.find(name)
        assert path is not None
        values = {key: value for key, value in read_yaml(path).items() if key != "defaults"}
        group, _, option = name.partition("/")
        return Layer(nest(package or "", values), path, option if group == "algo" else None)


class _FileSource(FileConfigSource):
    """Shows Hydra a file's defaults list and package header, whatever its encoding."""

    @staticmethod
    def scheme() -> str:
        return "rlrun"

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        tree: dict[str, Any] = {key: value for key, value in read_yaml(path).items() if key == "defaults"}
        package = re.search(r"^\s*#\s*@package\s+(\S+)", read_text(path), re.MULTILINE)
        header = {"package": package[1] if package else None}
        return ConfigResult(self.provider, self.full_path(), OmegaConf.create(tree), header)
