"""`rlrun eval`"""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch

from rlrun.agent import SavedPolicy
from rlrun.checks.env import check_unchanged, inspect_env
from rlrun.checks.resources import automatic_device
from rlrun.cli.arguments import EvalRequest
from rlrun.compose.overrides import override_layer
from rlrun.compose.stored import changes
from rlrun.config import keys
from rlrun.config.schema import NO_ENV
from rlrun.config.secrets import redact
from rlrun.data import writing
from rlrun.data.inference import require_within
from rlrun.envs.spaces import Spaces
from rlrun.errors import RunError, UsageError
from rlrun.evaluation import video
from rlrun.evaluation.evaluator import Evaluator
from rlrun.evaluation.games import scoring_note
from rlrun.evaluation.scores import episode_means
from rlrun.evaluation.steps import as_csv
from rlrun.evaluation.stored import StoredEvaluation, write_evaluations
from rlrun.results.stored import find
from rlrun.runs.console import counted, number, prefixed, quoted
from rlrun.runs.files import write_output
from rlrun.runs.folder import RunFolder, last_row
from rlrun.system.machine import JobSlot, choose_device, choose_threads

log = logging.getLogger(__name__)

EPISODES, GAMES = 20, 200  # unless the command says. A game against an opponent tells only who has won.

Result = dict[str, Any]  # what `--json` prints of an evaluation


class _Played(NamedTuple):
    result: Result
    stored: StoredEvaluation
    preview: str | None


def evaluate_one(run: Path, request: EvalRequest) -> Result:
    played = _play(run, request)
    _store(RunFolder.open(run), request.options.name, [played])
    return played.result


def evaluate_many(paths: list[Path], requests: list[EvalRequest]) -> list[Result]:
    """Each request on each run. One that fails has an `error`, and the others go on."""
    found, options = find(paths), requests[0].options
    if found.empty:
        raise UsageError(f"{found.empty[0]} is not a run, and holds none.")
    if options.record and len(found.runs) * len(requests) > 1:
        raise UsageError(f"record={options.record} is for one evaluation. Name one run, and give each key one value.")
    results: list[Result] = []
    swept = keys.differing_keys([_settings_of(request) for request in requests])
    for path, reason in found.unreadable.items():
        log.error("%s", reason)
        results.append({"run": str(path), "settings": {}, "error": reason, "is_refusal": True})
    for folder in found.runs:
        played: list[_Played] = []
        for request in requests:
            with _tolerating(folder.path, _settings_of(request), swept, results):
                played.append(_play(folder.path, request))
                results.append({"run": str(folder.path), "settings": played[-1].stored.settings} | played[-1].result)
        with _tolerating(folder.path, {}, swept, results):
            _store(folder, options.name, played)
    if not options.name:
        log.info("To store these for rlrun compare, add name=NAME.")
    elif any("error" not in result for result in results):
        log.info("To rank them: rlrun compare %s on=%s", " ".join(map(quoted, paths)), options.name)
    return results


def raise_failures(results: list[Result]) -> None:
    if failed := [result for result in results if "error" in result]:
        kind = UsageError if all(result.get("is_refusal") for result in results) else RunError
        runs = ", ".join(dict.fromkeys(result["run"] for result in failed))
        raise kind(f"{len(failed)} of {counted(len(results), 'evaluation')} failed, in {runs}.")


@contextmanager
def _tolerating(run: Path, settings: dict[str, Any], shown: list[str], results: list[Result]) -> Iterator[None]:
    with prefixed(f"{run} {keys.describe({key: settings[key] for key in shown if key in settings})}".strip()):
        try:
            yield
        except (Exception, SystemExit) as error:
            is_explained = isinstance(error, UsageError | RunError)
            message = redact(str(error) if is_explained else f"{type(error).__name__}: {error}")
            log.error("%s", message, exc_info=not is_explained)
            is_refusal = isinstance(error, UsageError)
            results.append({"run": str(run), "settings": settings, "error": message, "is_refusal": is_refusal})


def _store(folder: RunFolder, name: str | None, played: list[_Played]) -> None:
    if name and played:
        write_evaluations(folder, name, [each.stored for each in played], [each.preview for each in played])


def _settings_of(request: EvalRequest) -> dict[str, Any]:
    """What sets an evaluation apart from the run's own."""
    settings = keys.flatten(override_layer(request.overrides).values)
    if request.options.checkpoint != "last":
        settings["checkpoint"] = request.options.checkpoint
    return {key: value for key, value in settings.items() if key not in ("device", "threads")}


def _play(run: Path, request: EvalRequest) -> _Played:
    options, overrides = request
    # The run may come from another machine, so its own device is no guide.
    saved = SavedPolicy(run, options.checkpoint, {"device": "auto"} | overrides)
    settings = saved.settings
    episodes = options.episodes or (GAMES if settings.eval.opponent and not options.render else EPISODES)
    facts = inspect_env(settings.eval_env)
    require_fit = require_within if saved.stored.env.id == NO_ENV else Spaces.require_same
    require_fit(saved.spaces, facts.spaces, "the policy can't act in this env")
    record = Path(options.record or "").expanduser()
    if options.records_data:
        writing.check_can_write(record, facts.spaces)
    if settings.eval_env.task == saved.stored.eval_env.task:
        key = "probe" if saved.stored.eval_env == saved.stored.env else "eval_probe"
        check_unchanged(saved.folder.summary().get(key), settings.eval_env, facts, overrides)
    if options.video:
        video.check_can_record(settings.eval_env)
    policy = saved.policy.to(choose_device(automatic_device(settings, facts)[0], JobSlot()))
    torch.set_num_threads(settings.threads or choose_threads(facts.spaces.has_images, 0, JobSlot()))

    with closing(Evaluator(settings, facts.spaces, facts.time_limit, probe=facts.probe)) as evaluator:
        if note := scoring_note(settings.eval, facts.spaces):
            log.info("%s", note)
        evaluator.longest_episode = _longest_episode(saved.folder)
        evaluator.records_data = options.records_data
        evaluator.notes_every_step = bool(options.record) and not options.records_data
        evaluation = video.watch(evaluator, policy, episodes) if options.render else evaluator.run(policy, episodes)
        result = evaluation.summary()
        result["returns"] = [episode["return"] for episode in evaluation.episodes]
        means = episode_means(evaluation.episodes, "eval/")
        log.info(
            "Return %s ± %s over %s (%s), with the policy of step %s.",
            *(number(result["eval_return"]), number(result["eval_return_std"]), counted(episodes, "episode")),
            ", ".join(f"{name[5:]} {number(value)}" for name, value in means.items() if name != "eval/return"),
            f"{saved.step:,}",
        )
        if options.video:
            changed = changes(saved.stored, settings)
            changed = {key.replace("eval.env.", "env."): value for key, value in changed.items() if key != "device"}
            path = (
                saved.folder.videos / f"{keys.folder_name(f'step-{saved.step} {keys.describe(changed)}'.strip())}.mp4"
            )
            video.record(evaluator, policy, path)
            log.info("Video: %s", path)
            result["video"] = str(path)
    if options.records_data:
        writing.write(record, evaluation.data, str(saved.folder.summary().get("name")))
        log.info("To learn from these episodes, add data=%s", quoted(record))
        if settings.eval.seed == saved.stored.eval.seed:
            log.warning("These are the test episodes of eval.seed=%s. Test a clone with another.", settings.eval.seed)
    elif options.record:
        write_output(record, as_csv(evaluation.steps).encode(), "record")
        log.info("Steps: %s", options.record)
    stored = StoredEvaluation(
        options.name or "", _settings_of(request), settings.eval.seed, saved.step, evaluation.episodes
    )
    return _Played(result | {"step": saved.step, "metrics": means}, stored, evaluation.preview())


def _longest_episode(folder: RunFolder) -> int:
    """That training saw end. An older run has kept only means."""
    return int(folder.summary().get("longest_episode") or last_row(folder.metrics_file).get("train/length", 0))
