"""Means, differences and verdicts that allow for both kinds of luck: that of seeds, and that of test episodes.

Student's t over the runs' scores covers the seeds, and any episodes that a run played alone. Episodes that runs share
move all their scores together, which the spread of the scores doesn't show, so they add a margin of their own. In a
difference, what an episode does to both sides cancels: that is the pairing.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

from rlrun.runs.console import number

ERROR_RATE = 0.05
LEAST_SEEDS = 3  # for a win: where runs either learn or fail, two against two split by luck once in eight times
ROUNDING = 1e-12  # of the scores' size. Equal scores can give means that differ by less.
POWER = 0.84  # standard errors to spare, for a repeat to tell four times in five
MOST_SEEDS, MOST_TIMES_THE_EPISODES = 1000, 10_000  # that a verdict would advise


class Score(NamedTuple):
    """One run's score, and the episodes whose mean it is."""

    run: Hashable
    value: float
    episodes: Sequence[float] = ()  # NaN where an episode lacks the number
    episode_seed: int | None = None  # equal for runs that played the same episodes
    is_baseline: bool = False  # Nothing was trained, so the episodes are its only luck.


Sample = Sequence[Score]
Terms = Sequence[tuple[float, Sample]]  # a weighted sum of the samples' means


@dataclass(frozen=True)
class Estimate:
    """A value, and the half width of its interval. There is no margin if too little is known, as from one seed."""

    value: float
    margin: float | None = None
    bounds: tuple[float, float] = (-math.inf, math.inf)

    @property
    def low(self) -> float | None:
        return None if self.margin is None else max(self.value - self.margin, self.bounds[0])

    @property
    def high(self) -> float | None:
        return None if self.margin is None else min(self.value + self.margin, self.bounds[1])


class Contender(NamedTuple):
    """A row of a ranking. Its terms are signed so that more is better."""

    name: str
    terms: Terms

    def minus(self, other: "Contender") -> Terms:
        return [*self.terms, *((-weight, sample) for weight, sample in other.terms)]

    def beats(self, other: "Contender", error_rate: float = ERROR_RATE) -> bool:
        low = estimate(self.minus(other), error_rate).low
        return low is not None and low > 0


def mean(sample: Sample) -> Estimate:
    found = estimate([(1, sample)])
    return Estimate(found.value, found.margin, (0, 1)) if _is_rate(sample) else found


def estimate(terms: Terms, error_rate: float = ERROR_RATE) -> Estimate:
    parts = [weight * fmean(each.value for each in sample) for weight, sample in terms]
    rounding, seeds = ROUNDING * max(map(abs, parts)), _seed_scores(terms)
    value = math.fsum(parts) if abs(math.fsum(parts)) > rounding else 0.0
    if any(len(scores) < 2 for scores in seeds):
        return Estimate(value)
    of_episodes = [_episode_margin(each, error_rate) for each in _episode_sets(terms)]
    margin = math.hypot(_seed_margin(seeds, error_rate), *of_episodes)
    return Estimate(value, margin if margin > rounding else 0.0)


def band(curves: NDArray[np.float64]) -> NDArray[np.float64]:
    """The margin of the mean at each point of two or more curves [seed, point], each from episodes of its own."""
    return _t(len(curves) - 1) * curves.std(0, ddof=1) / math.sqrt(len(curves))


def interquartile_mean(scores: ArrayLike) -> float:
    """The mean without the lowest and the highest quarter, each rounded down to whole scores."""
    ordered = np.sort(scores)
    cut = len(ordered) // 4
    return float(ordered[cut : len(ordered) - cut].mean())


def probability_of_beating(scores: ArrayLike, others: ArrayLike) -> float:
    """The share of pairs in which the first is higher, ties counting half: Mann-Whitney's U over the pairs."""
    return float((np.sign(np.subtract.outer(scores, others)).mean() + 1) / 2)


def across_envs(envs: Sequence[Sequence[Contender]]) -> list[tuple[Contender, list[NDArray[np.float64]]]]:
    """From the same contenders on each env: their means over the envs, best first, with their scaled scores on each.

    On each env the worst run has 0 and the best 1 (Agarwal et al., 2021).
    """
    joined: list[tuple[list[tuple[float, Sample]], list[NDArray[np.float64]]]] = [([], []) for _ in envs[0]]
    for contenders in envs:
        signed = [term for each in contenders for term in each.terms]
        scores = [sign * np.array([each.value for each in sample]) for sign, sample in signed]
        worst, spread = np.concatenate(scores).min(), np.ptp(np.concatenate(scores))
        for (terms, scaled), (sign, sample), own in zip(joined, signed, scores, strict=True):
            terms.append((sign / spread / len(envs) if spread else 0, sample))
            scaled.append((own - worst) / spread if spread else np.full(len(own), 0.5))
    ranking = [(Contender(each.name, terms), scaled) for each, (terms, scaled) in zip(envs[0], joined, strict=True)]
    return sorted(ranking, key=lambda pair: -fmean(each.mean() for each in pair[1]))


def verdict(ranking: Sequence[Contender]) -> str:
    """One sentence on two or more contenders, best first.

    The first wins only if it beats every other. That needs no correction for their number (Hung and Fithian, 2019).
    """
    first, *others = ranking
    rival = next((each for each in others if not first.beats(each)), None)
    lead = estimate(terms := first.minus(rival or others[0]))
    size = number(lead.value)
    if lead.margin is not None:
        size += f" (95% interval {number(lead.low)} to {number(lead.high)})"
    if rival is None:
        if all(len(scores) >= LEAST_SEEDS for each in others for scores in _seed_scores(first.minus(each))):
            return f"{first.name} wins: it beats {others[0].name} by {size}."
        return (
            f"{first.name} beats {others[0].name} by {size}, but two seeds can agree by luck: confirm it with a third."
        )
    sentence = f"The data can't tell {first.name} from {rival.name}: the lead is {size}, and {_what_would_tell(terms)}"
    baselines = [each for each in others if all(sample[0].is_baseline for _, sample in each.terms)]
    # Any of the contenders could have come first by luck, so they share the error rate.
    if baselines and first.beats(baselines[0], ERROR_RATE / len(others)):
        sentence += f"; it does beat {baselines[0].name}"
    return f"{sentence}."


def _what_would_tell(terms: Terms) -> str:
    """If the lead and the spreads stay as they are. Where seeds vary, the episodes get at most half of the margin."""
    lead, seeds, sets = estimate(terms), _seed_scores(terms), list(_episode_sets(terms))
    if lead.margin is None:
        return f"it takes at least {LEAST_SEEDS} seeds of each to tell"
    wanted, allowed = [], lead.value**2
    seed_variance = sum(scores.var(ddof=1) for scores in seeds)
    episode_part = sum((_episode_margin(each) * (1 + POWER / _t(each.size - 1))) ** 2 for each in sets)
    share = min(episode_part, allowed / 2 if seed_variance else allowed)
    counts = range(LEAST_SEEDS, MOST_SEEDS)
    count = next((n for n in counts if (_t(n - 1) + POWER) ** 2 * seed_variance / n <= allowed - share), None)
    if not allowed or count is None or episode_part > share * MOST_TIMES_THE_EPISODES:
        return "no practical number of seeds or episodes would tell"
    if episode_part > share:
        wanted.append(f"{_rounded_up(min(each.size for each in sets) * episode_part / share):,} test episodes")
    if (fewest := min(map(len, seeds), default=count)) < count or not wanted:
        wanted.insert(0, f"{max(count, fewest + 1)} seeds of each")
    return f"about {' and '.join(wanted)} would tell"


def _rounded_up(count: float) -> int:
    unit = 10 ** max(1, int(math.log10(count)) - 1)
    return math.ceil(count / unit) * unit


def _t(degrees: float, error_rate: float = ERROR_RATE) -> float:
    return float(stdtrit(degrees, 1 - error_rate / 2))


def _has_only_episodes(sample: Sample) -> bool:
    return all(each.is_baseline and len(each.episodes) > 1 for each in sample)


def _is_rate(sample: Sample) -> bool:
    return all(len(each.episodes) and set(each.episodes) <= {0, 1} for each in sample)


def _seed_scores(terms: Terms) -> list[NDArray[np.float64]]:
    """The weighted scores of each independent set of runs. Runs that were tested on several envs count once."""
    found: dict[Hashable, NDArray[np.float64]] = {}
    for weight, sample in terms:
        if not _has_only_episodes(sample):
            runs = tuple(each.run for each in sample)
            found[runs] = found.get(runs, 0) + weight * np.array([each.value for each in sample])
    return list(found.values())


def _seed_margin(seeds: list[NDArray[np.float64]], error_rate: float) -> float:
    """Welch's. It trusts a small group whose seeds agree by luck, so it may not claim more than equal spreads would."""
    counts = np.array([len(scores) for scores in seeds])
    variances = np.array([scores.var(ddof=1) for scores in seeds]) / counts
    if not variances.any():
        return 0.0
    degrees = min(1 / ((each / each.sum()) ** 2 / (counts - 1)).sum() for each in (variances, 1 / counts))
    pooled = np.average(variances * counts, weights=counts - 1) * (1 / counts).sum()
    return max(_t(degrees, error_rate) * variances.sum() ** 0.5, _t((counts - 1).sum(), error_rate) * pooled**0.5)


class _EpisodeSet(NamedTuple):
    size: int
    variance: float  # that it adds to the estimate
    unseen: float  # how far outcomes that are too rare to have shown up could move a rate


def _episode_sets(terms: Terms) -> Iterator[_EpisodeSet]:
    """The variance, clustered by episode, less the part that the seeds' spread has (Cameron et al., 2011)."""
    shared: dict[Hashable, dict[int, list[Score]]] = defaultdict(lambda: defaultdict(list))
    for term, (_, sample) in enumerate(terms):
        for score in sample:
            if len(score.episodes) > 1 and (score.episode_seed is not None or score.is_baseline):
                shared[(score.run,) if score.episode_seed is None else score.episode_seed][term].append(score)
    for by_term in shared.values():
        count = max(len(score.episodes) for scores in by_term.values() for score in scores)
        total, in_seeds, unseen = np.zeros(count), 0.0, 0.0
        for term, scores in by_term.items():
            weight, sample = terms[term]
            pulls = np.array([_pulls(each.episodes, count) for each in scores]) * weight / len(sample)
            total += pulls.sum(0)
            if not _has_only_episodes(sample):
                in_seeds += pulls.var(0, ddof=1).sum() * len(pulls) if len(pulls) > 1 else (pulls**2).sum()
            if _is_rate(sample):
                unseen = max(unseen, abs(weight) * len(scores) / len(sample) * 3 / count)  # the rule of three
        yield _EpisodeSet(count, max(0.0, (total**2).sum() - in_seeds) * count / (count - 1), unseen)


def _pulls(episodes: Sequence[float], count: int) -> NDArray[np.float64]:
    """How far each of `count` episodes pulls a run's mean; zero for those that the run lacks."""
    values, pulls = np.array(episodes, float), np.zeros(count)
    known = np.flatnonzero(np.isfinite(values))
    pulls[known] = (values[known] - values[known].mean()) / len(known)
    return pulls


def _episode_margin(episodes: _EpisodeSet, error_rate: float = ERROR_RATE) -> float:
    return max(_t(episodes.size - 1, error_rate) * math.sqrt(episodes.variance), episodes.unseen)
