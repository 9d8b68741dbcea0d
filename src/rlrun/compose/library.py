"""The YAML files that a command can draw on: the user's folders, then conf/."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from rlrun.config.keys import Tree
from rlrun.config.reading import read_yaml
from rlrun.errors import UsageError

BUILT_IN = Path(str(files("rlrun.conf").joinpath("config.yaml"))).parent


@dataclass(frozen=True)
class Layer:
    """Settings from one place, rooted at the top of the config."""

    values: Tree
    file: Path | None = None  # None: the command line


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

    def code_folders(self) -> list[str]:
        """Where the user's Python files may be."""
        return [str(folder.resolve()) for folder in (self.config_dir, Path.cwd()) if folder]


class Library:
    """Finds YAML files by name. Earlier folders hide later ones."""

    def __init__(self, *user_folders: Path) -> None:
        self.folders = [*dict.fromkeys(user_folders), BUILT_IN]

    def find(self, name: str) -> Path | None:
        """The file for a name such as `algo/ppo`."""
        return next(reversed(self.find_all(name)), None)

    def find_all(self, name: str) -> list[Path]:
        """Every file of that name, lowest precedence first."""
        return [path for folder in reversed(self.folders) if (path := folder / f"{name}.yaml").is_file()]

    def options(self, group: str) -> list[str]:
        return sorted({path.stem for folder in self.folders for path in (folder / group).glob("*.yaml")})

    def groups(self, parent: str) -> list[str]:
        return sorted({path.parent.name for folder in self.folders for path in (folder / parent).glob("*/*.yaml")})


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
