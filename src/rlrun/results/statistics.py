"""Statistics over seeds. Scores run along the first axis."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

RESAMPLES = 10_000


def interquartile_mean(scores: ArrayLike) -> float:
    """The mean without the lowest and the highest quarter, each rounded down to whole scores."""
    ordered = np.sort(scores)
    cut = len(ordered) // 4
    return float(ordered[cut : len(ordered) - cut].mean())


def bootstrap_interval(scores: ArrayLike, resamples: int = RESAMPLES) -> NDArray[np.float64]:
    """The 95% percentile interval of the mean, as [low, high]. Seeded, so that a report repeats."""
    return stratified_interval([scores], resamples)


def stratified_interval(strata: Sequence[ArrayLike], resamples: int = RESAMPLES) -> NDArray[np.float64]:
    """The same for the mean of several means, such as those of envs. Each stratum is resampled on its own."""
    generator, means = np.random.default_rng(0), []
    for scores in strata:
        ordered = np.sort(np.asarray(scores, float), axis=0)
        count = len(ordered)
        means.append(generator.multinomial(count, [1 / count] * count, resamples) @ ordered / count)
    return np.percentile(np.mean(means, axis=0), [2.5, 97.5], axis=0)


def probability_of_beating(scores: ArrayLike, others: ArrayLike) -> float:
    """The share of pairs in which the first is higher, ties counting half: Mann-Whitney's U over the pairs."""
    return float((np.sign(np.subtract.outer(scores, others)).mean() + 1) / 2)
