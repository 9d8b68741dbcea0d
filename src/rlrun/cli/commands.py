"""Each command's arguments. Heavy modules are imported late, so that light commands start at once."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rlrun.compose.overrides import assignments
from rlrun.errors import UsageError, did_you_mean
from rlrun.runs.console import stdout_to_stderr
from rlrun.system import torchrun

if TYPE_CHECKING:
    from rlrun.compose.plan import Sources

SHORT_FLAGS = {
    "-m": "--multirun",
    "-c": "--cfg",
    "-cd": "--config-dir",
    "-cp": "--config-path",
    "-cn": "--config-name",
}


@dataclass(frozen=True)
class TrainingRequest:
    """The arguments of a training command."""

    overrides: list[str]
    sources: "Sources"
    multirun: bool
    show_config: bool


def parse_training(arguments: list[str]) -> TrainingRequest:
    from rlrun.compose.plan import Sources
    from rlrun.compose.stored import announce_config_file

    with_value = ["--cfg", "--config-dir", "--config-path", "--config-name"]
    flags, overrides = _split_flags(arguments, ["--multirun", "--resolve"], with_value)  # --cfg always resolves.
    if flags.get("--cfg", "job") != "job":
        raise UsageError("--cfg takes only 'job'.")
    config_dir = Path(flags["--config-dir"]).expanduser() if "--config-dir" in flags else None
    config_file = None
    if flags.keys() & {"--config-path", "--config-name"}:
        folder = Path(flags.get("--config-path") or config_dir or "").expanduser()
        name = flags.get("--config-name", "config")
        config_file = folder / (name if name.lower().endswith((".yaml", ".yml")) else f"{name}.yaml")
    sources = Sources(config_dir, config_file)
    announce_config_file(sources)
    return TrainingRequest(overrides, sources, "--multirun" in flags, "--cfg" in flags)


def train(request: TrainingRequest) -> Path:
    return _on_all_ranks(lambda: _train(request))


def _train(request: TrainingRequest) -> Path:
    from rlrun.compose.plan import compose

    if request.multirun:
        _refuse_torchrun()
        from rlrun.sweeps.start import start_sweep

        return start_sweep(request.overrides, request.sources)
    if for_sweeps := [each for each in request.overrides if each.startswith(("hydra/", "hydra."))]:
        raise UsageError(f"{for_sweeps[0]}: Hydra's launcher and sweeper need -m. For a run's folder, use out=.")
    plan = compose(assignments(request.overrides), request.sources)

    from rlrun.training import launch

    return launch.train(plan)


def show_config(request: TrainingRequest) -> None:
    from rlrun.compose.plan import compose
    from rlrun.config.reading import to_yaml

    given = assignments(request.overrides)
    if not (given.keys() & {"env", "env.id"} or request.sources.config_file):
        given["env"] = "CartPole-v1"
        print("# No env was chosen, so these are the settings for CartPole-v1.")
    with stdout_to_stderr():
        plan = compose(given, request.sources)
    print(to_yaml(plan.settings.to_dict()), end="")


def resume(arguments: list[str]) -> None:
    _on_all_ranks(lambda: _resume(arguments))


def _resume(arguments: list[str]) -> Path:
    from rlrun.runs.folder import SWEEP_FILE, RunFolder

    _, (path,), rest = _split(arguments, "resume DIR")
    if (path / SWEEP_FILE).is_file():
        _refuse_torchrun()
        from rlrun.sweeps.start import resume_sweep

        resume_sweep(path, rest)
        return path
    folder = RunFolder.open(path)

    from rlrun.training import launch

    return launch.resume(folder, assignments(rest))


def evaluate(arguments: list[str]) -> None:
    flags, (run,), rest = _split(arguments, "eval RUN", ["--json"])

    from rlrun.cli.evaluate import evaluate_run

    with stdout_to_stderr():
        result = evaluate_run(run, assignments(rest))
    if "--json" in flags:
        print(json.dumps(result))


def compare(arguments: list[str]) -> None:
    flags, folders, rest = _split(arguments, "compare DIR...", ["--json"])

    from rlrun.cli.compare import compare_runs

    compare_runs(folders, assignments(rest), as_json="--json" in flags)


def export(arguments: list[str]) -> None:
    _, (run,), rest = _split(arguments, "export RUN")

    from rlrun.results.export import export_run

    with stdout_to_stderr():
        export_run(run, assignments(rest))


def list_contents(arguments: list[str]) -> None:
    from rlrun.cli.listing import print_listing

    flags, rest = _split_flags(arguments, [], ["--config-dir"])
    if rest:
        raise UsageError("rlrun list takes no arguments.")
    print_listing([Path(folder) for folder in flags.values()])


NAMED = {"resume": resume, "eval": evaluate, "compare": compare, "export": export, "list": list_contents}


def _on_all_ranks(run: Callable[[], Path]) -> Path:
    if torchrun.ranks() == 1:
        return run()
    from rlrun.parallel.data_parallel import on_all_ranks

    return on_all_ranks(run)


def _refuse_torchrun() -> None:
    if torchrun.ranks() > 1:
        raise UsageError("torchrun is for a single run. To spread a sweep's jobs, use hydra/launcher=joblib, or ray.")


def _split(
    arguments: list[str], usage: str, switches: list[str] | None = None
) -> tuple[dict[str, str], list[Path], list[str]]:
    """Flags, folders and assignments. A sweep's folders have `=` in their names, so existence decides."""
    flags, rest = _split_flags(arguments, switches or [], ["--config-dir"])
    if "--config-dir" in flags:
        from rlrun.system.imports import search_in

        search_in([str(Path(flags["--config-dir"]).resolve())])
    folders = [each for each in rest if "=" not in each or Path(each).is_dir() or _looks_like_path(each)]
    if not folders or (len(folders) > 1 and not usage.endswith("...")):
        raise UsageError(f"expected: rlrun {usage} [key=value ...]")
    return (
        flags,
        [Path(each).expanduser() for each in folders],
        [each for each in rest if each not in folders],
    )


def _looks_like_path(argument: str) -> bool:
    key = argument.partition("=")[0]
    return "/" in key and not key.startswith("hydra/")


def _split_flags(arguments: list[str], switches: list[str], with_value: list[str]) -> tuple[dict[str, str], list[str]]:
    """Unlike argparse, this takes flags anywhere among the other arguments."""
    flags, rest, remaining = {}, [], iter(arguments)
    for argument in remaining:
        flag, equals, value = argument.partition("=")
        flag = SHORT_FLAGS.get(flag, flag)
        if not flag.startswith("-"):
            rest.append(argument)
        elif flag in switches:
            flags[flag] = ""
        elif flag in with_value:
            flags[flag] = value if equals else next(remaining, "")
            if not flags[flag]:
                raise UsageError(f"{flag} needs a value.")
        else:
            hint = did_you_mean(flag, [*switches, *with_value, "--help"]) or " Settings are written key=value."
            raise UsageError(f"unknown flag '{flag}'.{hint}")
    return flags, rest
