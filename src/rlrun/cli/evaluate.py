"""`rlrun eval`"""

import logging
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

from rlrun.agent import SavedPolicy
from rlrun.checks.env import inspect_env
from rlrun.cli.arguments import EvalOptions
from rlrun.compose.stored import changes
from rlrun.config import keys
from rlrun.evaluation import video
from rlrun.evaluation.evaluator import Evaluator
from rlrun.evaluation.scores import episode_means
from rlrun.runs.console import counted, number
from rlrun.runs.folder import RunFolder, last_row
from rlrun.system.machine import JobSlot, choose_device, choose_threads

log = logging.getLogger(__name__)


def evaluate_run(run: Path, options: EvalOptions, overrides: dict[str, Any]) -> dict[str, Any]:
    # The run may come from another machine, so its own device is no guide.
    saved = SavedPolicy(run, options.checkpoint, {"device": "auto"} | overrides)
    settings = saved.settings
    facts = inspect_env(settings.eval_env)
    saved.spaces.require_same(facts.spaces, "the policy can't act in this env")
    if options.video:
        video.check_can_record(settings.eval_env)
    policy = saved.policy.to(choose_device(settings.device, JobSlot()))
    torch.set_num_threads(settings.threads or choose_threads(facts.spaces.has_images, 0, JobSlot()))

    with closing(Evaluator(settings, facts.spaces, facts.time_limit)) as evaluator:
        evaluator.longest_episode = _longest_episode(saved.folder)
        if options.render:
            evaluation = video.watch(evaluator, policy, options.episodes)
        else:
            evaluation = evaluator.run(policy, options.episodes)
        result = evaluation.summary()
        result["returns"] = [episode["return"] for episode in evaluation.episodes]
        means = episode_means(evaluation.episodes, "eval/")
        log.info(
            "Return %s ± %s over %s (%s), with the policy of step %s.",
            *(number(result["eval_return"]), number(result["eval_return_std"]), counted(options.episodes, "episode")),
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
    return result | {"step": saved.step, "metrics": means}


def _longest_episode(folder: RunFolder) -> int:
    """That training saw end. An older run has kept only means."""
    return int(folder.summary().get("longest_episode") or last_row(folder.metrics_file).get("train/length", 0))
