"""Each command's arguments. Heavy modules are imported late, so that light commands start at once."""

import json
import shlex
from pathlib import Path

from rlrun.cli.arguments import split_flags, split_folders
from rlrun.compose.overrides import assignments
from rlrun.errors import UsageError
from rlrun.runs.console import stdout_to_stderr
from rlrun.runs.folder import SWEEP_FILE, RunFolder


def train_or_show(arguments: list[str]) -> None:
    from rlrun.cli.train import parse_training, train

    request = parse_training(arguments)
    if request.showing_flag:
        from rlrun.cli.show import show

        show(request)
    else:
        train(request)


def check(arguments: list[str]) -> None:
    from rlrun.cli.train import parse_training

    request = parse_training(arguments)

    from rlrun.cli.check import check_env

    check_env(request)


def resume(arguments: list[str]) -> None:
    from rlrun.cli.train import on_all_ranks

    on_all_ranks(lambda: _resume(arguments))


def _resume(arguments: list[str]) -> Path:
    from rlrun.cli.train import refuse_torchrun
    from rlrun.compose.stored import refuse_misspelt_overrides

    _, (path,), rest = split_folders(arguments, "resume DIR")
    if (path / SWEEP_FILE).is_file():
        refuse_torchrun()
        from rlrun.sweeps.start import resume_sweep

        resume_sweep(path, rest)
        return path
    folder = RunFolder.open(path)
    sweep = shlex.join(["rlrun", "-m", f"--config-path={path}", *rest])
    given = assignments(rest, f"A resume continues one run. For a new run with each value: {sweep}")
    refuse_misspelt_overrides(folder.config_file, given)

    from rlrun.training import launch

    return launch.resume(folder, given)


def evaluate(arguments: list[str]) -> None:
    flags, paths, rest = split_folders(arguments, "eval PATH...", ["--json", "--multirun"])

    from rlrun.cli.arguments import combinations, eval_options
    from rlrun.compose.stored import refuse_misspelt_overrides
    from rlrun.results.stored import is_run

    is_swept = "--multirun" in flags
    requests = [eval_options(given) for given in (combinations(rest) if is_swept else [assignments(rest)])]
    is_single = len(paths) == 1 and not is_swept and (is_run(RunFolder(paths[0])) or not paths[0].is_dir())
    if is_single:
        refuse_misspelt_overrides(RunFolder.open(paths[0]).config_file, requests[0].overrides)

    from rlrun.cli.evaluate import evaluate_many, evaluate_one, raise_failures

    with stdout_to_stderr():
        results = [evaluate_one(paths[0], requests[0])] if is_single else evaluate_many(paths, requests)
    if "--json" in flags:
        print(json.dumps(results[0] if is_single else results))
    raise_failures(results)


def compare(arguments: list[str]) -> None:
    flags, folders, rest = split_folders(arguments, "compare DIR...", ["--json"])

    from rlrun.cli.compare import compare_runs

    compare_runs(folders, rest, as_json="--json" in flags)


def status(arguments: list[str]) -> None:
    flags, folders = split_flags(arguments, ["--json", "--watch"], [])

    from rlrun.cli.status import show_status

    show_status([Path(each).expanduser() for each in folders], as_json="--json" in flags, watch="--watch" in flags)


def export(arguments: list[str]) -> None:
    _, (run,), rest = split_folders(arguments, "export RUN")

    from rlrun.cli.arguments import export_options

    options = export_options(assignments(rest))

    from rlrun.results.export import export_run

    with stdout_to_stderr():
        export_run(run, options.out, options.checkpoint)


def list_contents(arguments: list[str]) -> None:
    from rlrun.cli.show import print_listing

    flags, rest = split_flags(arguments, [], ["--config-dir"])
    if rest:
        raise UsageError("rlrun list takes no arguments.")
    print_listing([Path(folder) for folder in flags.values()])


NAMED = {
    "check": check,
    "resume": resume,
    "status": status,
    "eval": evaluate,
    "compare": compare,
    "export": export,
    "list": list_contents,
}
