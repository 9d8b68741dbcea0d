"""What a policy is judged by: the mean of one number of its episodes, and whether more is better."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from statistics import fmean, pvariance, stdev
from typing import Any, NamedTuple

from rlrun.envs.batch import Episode
from rlrun.errors import UsageError, did_you_mean
from rlrun.runs.console import number

log = logging.getLogger(__name__)


SUCCESS_NAMES = ("is_success", "success")

Episodes = Sequence[Mapping[str, float]]
STANDARD_ERRORS = 3
LEAST_GAP = 0.25  # of the larger return
LEAST_EPISODES = 5


class Criterion(NamedTuple):
    """`eval.metric` and `eval.goal`."""

    metric: str = "return"
    goal: str = "max"

    @staticmethod
    def of(config: Mapping[str, Any]) -> "Criterion":
        """That of a stored config, which may be older than these keys."""
        section = config.get("eval") or {}
        return Criterion(section.get("metric", "return"), section.get("goal", "max"))

    def score(self, result: Mapping[str, Any]) -> float | None:
        """The score in a summary or in `best.pt`. Older ones hold only the return."""
        means = result.get("eval_metrics") or {"return": result.get("eval_return")}
        score = means.get(self.metric)
        return score if isinstance(score, int | float) and math.isfinite(score) else None

    def rank(self, score: float | None) -> float:
        """A sort key that puts the best first, and no score last."""
        if score is None:
            return math.inf
        return -score if self.goal == "max" else score

    def is_clearly_better(self, episodes: Episodes, others: Episodes) -> bool:
        """Whether the 95% interval of its lead, episode by episode, lies above zero."""
        from scipy.special import stdtrit

        absent = 0.0 if absent_is_zero(self.metric) else None
        pairs = [[each.get(self.metric, absent) for each in pair] for pair in zip(episodes, others, strict=True)]
        leads = [self.rank(other) - self.rank(own) for own, other in pairs if None not in (own, other)]
        if len(leads) < 2:
            return False
        return fmean(leads) > float(stdtrit(len(leads) - 1, 0.975)) * stdev(leads) / math.sqrt(len(leads))

    def check_reported(self, evaluated: Episodes, trained: Episodes) -> None:
        """Only an episode's end shows which numbers an env reports, so this can't be checked at the start."""
        if self.metric not in (names := episode_means([*evaluated, *trained])):
            raise UsageError(
                f"eval.metric={self.metric}: no episode ended with that number in its info."
                f"{did_you_mean(self.metric, names)}\nResume with eval.metric set to one of: {', '.join(names)}."
            )
        if (missing := sum(self.metric not in each for each in evaluated)) and not absent_is_zero(self.metric):
            log.warning("The score leaves out %d of %d episodes, which lack %s.", missing, len(evaluated), self.metric)


def absent_is_zero(name: str) -> bool:
    """An episode that reports no success has failed, and an event that it never reports didn't happen."""
    return name in SUCCESS_NAMES or name.startswith("sum/")


def fill_absent(episodes: Sequence[Episode], *names: str) -> None:
    """Write those zeros, for these names and all that any episode has. A faultless policy reports no violations."""
    for name in filter(absent_is_zero, dict.fromkeys(chain(names, *episodes))):
        for episode in episodes:
            episode.setdefault(name, 0.0)


def episode_means(episodes: Episodes, prefix: str = "") -> dict[str, float]:
    """Each number's mean over the episodes that report it."""
    names = dict.fromkeys(name for episode in episodes for name in episode)
    return {
        prefix + name: fmean(each.get(name, 0.0) for each in episodes if name in each or absent_is_zero(name))
        for name in names
    }


def success_rate(means: Mapping[str, float], prefix: str = "") -> float | None:
    return next((means[prefix + name] for name in SUCCESS_NAMES if prefix + name in means), None)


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
