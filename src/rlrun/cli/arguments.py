"""Telling flags, folders and `key=value` arguments apart."""

from pathlib import Path

from rlrun.errors import UsageError, did_you_mean
from rlrun.system.imports import search_in

SHORT_FLAGS = {
    "-m": "--multirun",
    "-r": "--run",
    "-c": "--cfg",
    "-p": "--package",
    "-i": "--info",
    "-sc": "--shell-completion",
    "-cd": "--config-dir",
    "-cp": "--config-path",
    "-cn": "--config-name",
}


def split_flags(arguments: list[str], switches: list[str], with_value: list[str]) -> tuple[dict[str, str], list[str]]:
    """Unlike argparse, this takes flags anywhere among the other arguments."""
    flags, rest, remaining = {}, [], iter(arguments)
    for argument in remaining:
        flag, equals, value = argument.partition("=")
        flag = SHORT_FLAGS.get(flag, flag)
        if not flag.startswith("-"):
            rest.append(argument)
        elif flag in switches:
            flags[flag] = value
        elif flag in with_value:
            flags[flag] = value if equals else next(remaining, "")
            if not flags[flag]:
                raise UsageError(f"{flag} needs a value.")
        else:
            hint = did_you_mean(flag, [*switches, *with_value, "--help"]) or " Settings are written key=value."
            raise UsageError(f"unknown flag '{flag}'.{hint}")
    return flags, rest


def split_folders(
    arguments: list[str], usage: str, switches: list[str] | None = None
) -> tuple[dict[str, str], list[Path], list[str]]:
    """Flags, folders and assignments. A sweep's folders have `=` in their names, so existence decides."""
    flags, rest = split_flags(arguments, switches or [], ["--config-dir"])
    if "--config-dir" in flags:
        search_in([str(Path(flags["--config-dir"]).resolve())])
    folders = [each for each in rest if Path(each).is_dir() or _looks_like_path(each)]
    if not folders or (len(folders) > 1 and not usage.endswith("...")):
        raise UsageError(f"expected: rlrun {usage} [key=value ...]")
    return flags, [Path(each).expanduser() for each in folders], [each for each in rest if each not in folders]


def _looks_like_path(argument: str) -> bool:
    key, equals, _ = argument.partition("=")
    if "/" in key:
        return not key.startswith("hydra/")
    return not equals and not key.startswith("~")
