"""Showing what there is, without training: `rlrun list`, and Hydra's `--cfg`, `--info` and tab completion."""

import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlrun.cli.train import TrainingRequest, parse_training
from rlrun.compose.configs import ROOT
from rlrun.compose.internals import current_hydra
from rlrun.compose.library import Library, read_presets
from rlrun.compose.overrides import assignments, for_hydra
from rlrun.compose.session import hydra_session, refusing_hydra_errors, with_plus_where_needed
from rlrun.config import keys
from rlrun.config.reading import read_text, to_yaml
from rlrun.envs.catalog import FAMILIES
from rlrun.errors import UsageError, did_you_mean
from rlrun.runs.console import print_table, stdout_to_stderr

log = logging.getLogger(__name__)

TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")
EXAMPLE_ENV = "CartPole-v1"


def show(request: TrainingRequest) -> None:
    {"--cfg": _show_config, "--info": _show_info}.get(str(request.showing_flag), _complete)(request)


def _show_config(request: TrainingRequest) -> None:
    part, package = request.flags["--cfg"], request.flags.get("--package", "_global_")
    if part not in ("job", "hydra", "all"):
        raise UsageError(f"--cfg takes job, hydra or all, not '{part}'.")
    composer = request.composer()
    given = request.fixed() if "--multirun" in request.flags else assignments(request.overrides)
    with stdout_to_stderr():
        lacks_env = composer.compose_for_env(composer.split(given))[1] is None
        if lacks_env:
            given["env"] = EXAMPLE_ENV
        plan = composer.plan(given)
    settings, origins = plan.settings, plan.origins or {}
    if lacks_env:
        del origins["env.id"]
    shown: Any = settings.to_dict() if part != "hydra" else {}
    if part != "job":
        is_sweep = "--multirun" in request.flags or composer.hydra_block(given).is_multirun
        block = composer.hydra_block(given, 0 if is_sweep else None, settings)
        shown["hydra"] = block.as_shown(resolve="--resolve" in request.flags)
    if package != "_global_":
        shown = _select(shown, package)
        inner = (key for key in origins if key.startswith(f"{package}."))
        origins = {key.removeprefix(f"{package}."): origins[key] for key in inner}
    if lacks_env:
        print(f"# No env was chosen, so these are the settings for {EXAMPLE_ENV}.")
    if plan.warning:
        log.warning("%s", plan.warning)
    if isinstance(shown, dict):
        header = "" if package == "_global_" else f"# @package {package}\n"
        print(header + to_yaml(shown, origins), end="")
    else:
        print(keys.spell(shown))


def _select(tree: keys.Tree, package: str) -> Any:
    part: Any = tree
    for name in package.split("."):
        if not isinstance(part, dict) or name not in part:
            raise UsageError(
                f"--package: there is no '{package}'.{did_you_mean(package, [*tree, *keys.flatten(tree)])}"
            )
        part = part[name]
    return part


def _show_info(request: TrainingRequest) -> None:
    if (topic := request.flags["--info"] or "all") not in TOPICS:
        raise UsageError(f"--info takes {', '.join(TOPICS)}.{did_you_mean(topic, TOPICS)}")
    composer = request.composer()
    split = composer.split(request.fixed())
    has_env = composer.compose_for_env(split)[1] is not None
    configs = composer.compose_for_env(split, composer.traits(split) if has_env else None)[0].configs
    with hydra_session(configs) as loader, refusing_hydra_errors(configs):
        overrides = with_plus_where_needed(loader, split.for_hydra())
        overrides += [for_hydra(*item, "++") for item in split.values.items()]
        current_hydra().show_info(topic, config_name=ROOT, overrides=overrides)


def _complete(request: TrainingRequest) -> None:
    typed = TrainingRequest([], request.sources)
    is_query = any(each.startswith("query=") for each in request.overrides)
    if is_query:
        with suppress(UsageError):  # The line that is being completed may name the user's files.
            typed = TrainingRequest([], parse_training(os.environ.get("COMP_LINE", "").split()[1:]).sources)
    composer = typed.composer()
    configs = composer.compose_for_env(composer.split({}))[0].configs
    # After a half-typed line or a named command there is nothing to offer, and the shell then offers files.
    ignored = (UsageError, SystemExit) if is_query else ()
    with hydra_session(configs), suppress(*ignored), refusing_hydra_errors(configs):
        current_hydra().shell_completion(config_name=ROOT, overrides=request.overrides)


def print_listing(user_folders: list[Path]) -> None:
    library = Library(*user_folders)
    algorithms, presets = [], []
    for algo in library.options("algo"):
        first_line = read_text(library.find(f"algo/{algo}") or Path()).partition("\n")[0]
        algorithms.append((algo, first_line.lstrip("# ").strip() if first_line.startswith("#") else ""))
        for preset in ("tuned", "published"):
            if paths := library.find_all(f"presets/{preset}/{algo}"):
                entries = keys.merge(*map(read_presets, paths))
                named = [", ".join(entries[key]) for key in ("spaces", "families", "envs")]
                presets.append((algo, preset, *(named if any(named) else ["", "", "all"])))
    families = [(name, family.examples, family.extra or "") for name, family in FAMILIES.items()]
    families.append(("your own", "my_module:MyEnv-v0", ""))

    print_table("Algorithms", ("algo", "what it is"), algorithms, to_stdout=True)
    print_table("\nPresets", ("algo", "preset", "spaces", "families", "envs"), presets, to_stdout=True)
    print_table("\nEnv families", ("family", "env, for example", "extra to install"), families, to_stdout=True)
