"""Noticing a policy that does much worse in evaluation than it did in training."""

import math
from collections.abc import Iterable
from statistics import fmean, pvariance

from rlrun.envs.batch import Episode
from rlrun.runs.console import number

STANDARD_ERRORS = 3
LEAST_GAP = 0.25  # of the larger return
LEAST_EPISODES = 5


def evaluation_gap(last_episodes: Iterable[Episode], evaluated_episodes: Iterable[Episode]) -> str | None:
    """A warning, from the last training episodes and the final evaluation."""
    training, evaluation = ([each["return"] for each in episodes] for episodes in (last_episodes, evaluated_episodes))
    if min(len(training), len(evaluation)) < LEAST_EPISODES:
        return None
    trained, evaluated = fmean(training), fmean(evaluation)
    error = math.sqrt(sum(pvariance(returns) / len(returns) for returns in (training, evaluation)))
    if trained - evaluated <= max(STANDARD_ERRORS * error, LEAST_GAP * max(abs(trained), abs(evaluated))):
        return None
    return (
        f"the final evaluation's return, {number(evaluated)}, is far below training's, {number(trained)}.\n"
        "Evaluation builds envs of its own, which may be another task: by eval.env, or if each copy draws its own "
        "layout. Or the policy needs its randomness: try eval.sample=true."
    )
