"""The simulations' tables are printed by `pytest -s --full`."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rlrun.results.statistics import (
    Contender,
    Score,
    across_envs,
    band,
    estimate,
    interquartile_mean,
    mean,
    probability_of_beating,
    verdict,
)

EPISODES = 20
SHAPES = {  # each with mean 0 and variance 1
    "normal": lambda generator, size: generator.normal(size=size),
    "skewed": lambda generator, size: (generator.gamma(4, size=size) - 4) / 2,
    "very skewed": lambda generator, size: generator.exponential(size=size) - 1,
    "two modes": lambda generator, size: generator.choice([-0.98, 0.98], size) + generator.normal(0, 0.2, size),
}
SPREADS = [(1, 0.3, 0.3), (1, 4, 1), (0.1, 4, 1), (0, 0, 1)]  # of seeds, of episodes, and of a seed on an episode

scores = st.lists(st.integers(-5, 5).map(float) | st.floats(-100, 100), min_size=1, max_size=15)


def sample(name, table, episode_seed=0, is_baseline=False):
    """From each run's episodes."""
    return [Score((name, run), np.mean(row), row, episode_seed, is_baseline) for run, row in enumerate(table)]


def unpaired(name, values):
    return [Score((name, run), value) for run, value in enumerate(values)]


def ranking(**samples):
    ordered = sorted(samples, key=lambda name: -sum(each.value for each in samples[name]) / len(samples[name]))
    return [Contender(name, [(1, samples[name])]) for name in ordered]


def equal_groups(generator, counts, shape, spreads):
    """Their true mean is 0. Half of the episodes' variance is common to all groups, and half is a group's own."""
    of_seeds, of_episodes, of_both = spreads
    common, groups = generator.normal(size=EPISODES), {}
    for index, count in enumerate(counts):
        table = of_seeds * SHAPES[shape](generator, (count, 1)) + generator.normal(0, of_both, (count, EPISODES))
        table += of_episodes * (common + generator.normal(size=EPISODES)) / 2**0.5
        groups[str(index)] = sample(index, table.tolist())
    return groups


def coverage(count, shape, spreads, trials):
    generator = np.random.default_rng(0)
    means = [mean(equal_groups(generator, [count], shape, spreads)["0"]) for _ in range(trials)]
    return np.mean([each.low <= 0 <= each.high for each in means])


def false_wins(counts, shape, spreads, trials):
    generator = np.random.default_rng(0)
    rankings = (ranking(**equal_groups(generator, counts, shape, spreads)) for _ in range(trials))
    return np.mean([all(first.beats(each) for each in others) for first, *others in rankings])


@given(scores, scores)
def test_the_interquartile_mean_and_the_probability_of_beating_agree_with_scipy(first, second):
    assert interquartile_mean(first) == pytest.approx(stats.trim_mean(first, 0.25), abs=1e-9)
    pairs = len(first) * len(second)
    assert probability_of_beating(first, second) == pytest.approx(stats.mannwhitneyu(first, second).statistic / pairs)


def test_runs_with_episodes_of_their_own_get_students_and_welchs_intervals():
    first, second = [1.0, 4, 2, 9], [0.0, 1, -1, 0.5]
    found, student = mean(unpaired("a", first)), stats.ttest_1samp(first, 0).confidence_interval()
    assert (found.low, found.high) == pytest.approx(student)
    assert band(np.array(first)[:, None]) == pytest.approx([found.margin])
    lead = estimate([(1, unpaired("a", first)), (-1, unpaired("b", second))])
    assert (lead.low, lead.high) == pytest.approx(stats.ttest_ind(first, second, equal_var=False).confidence_interval())
    assert mean(unpaired("a", [1.0])).low is None


@pytest.mark.parametrize("repeats", [1, 3])
def test_two_baselines_get_the_paired_t_interval_however_often_they_ran(repeats):
    first, second = [101.0, 2.5, 51, 300.5], [100.0, 2, 50, 300]
    rule, other = (sample(id(each), [each] * repeats, is_baseline=True) for each in (first, second))
    lead = estimate([(1, rule), (-1, other)])
    assert (lead.low, lead.high) == pytest.approx(stats.ttest_rel(first, second).confidence_interval())
    assert verdict(ranking(rule=rule, other=other)) == "rule wins: it beats other by 0.75 (95% interval 0.291 to 1.21)."
    elsewhere = sample("other", [second], episode_seed=1, is_baseline=True)
    assert estimate([(1, rule), (-1, elsewhere)]).low < -100


def test_seeds_that_agree_are_still_unsure_of_the_episodes():
    episodes = [3.0, 9, 4, 20]
    found = mean(sample("a", [episodes] * 5))
    assert (found.low, found.high) == pytest.approx(stats.ttest_1samp(episodes, 0).confidence_interval())
    rate = mean(sample("a", [[1.0] * 20] * 5))
    assert (rate.low, rate.high) == pytest.approx((0.85, 1))


def test_runs_that_were_tested_on_several_envs_are_no_more_seeds():
    runs = unpaired("a", [1.0, 4, 2])
    assert estimate([(0.25, runs)] * 4).margin == pytest.approx(mean(runs).margin)


def test_the_first_wins_only_if_it_beats_every_other_on_enough_seeds():
    best, close, wild = unpaired("a", [10, 10.1, 10.2]), unpaired("b", [9, 9.1, 9.2]), unpaired("c", [0, 0, 20.0])
    assert verdict(ranking(a=best, b=close)) == "a wins: it beats b by 1 (95% interval 0.773 to 1.23)."
    assert verdict(ranking(a=best, b=close, c=wild)).startswith("The data can't tell a from c: the lead is 3.43 (")
    assert verdict(ranking(a=best[:1], b=close[:1])).endswith("at least 3 seeds of each to tell.")
    assert verdict(ranking(a=best[:2], b=close[:2])) == (
        "a beats b by 1 (95% interval 0.696 to 1.3), but two seeds can agree by luck: confirm it with a third."
    )
    rule = sample("rule", [[1.0, 2, 3]], is_baseline=True)
    assert verdict(ranking(a=best, c=wild, rule=rule)).endswith("would tell; it does beat rule.")
    same = ranking(a=unpaired("a", [500.0] * 3), b=unpaired("b", [500.0] * 3))
    assert "the lead is 0 (95% interval 0 to 0), and no practical number" in verdict(same)


def test_rounding_is_no_lead():
    thrice, once = (sample(count, [[0.1, 0.1]] * count, is_baseline=True) for count in (3, 1))
    for first, second in ((thrice, once), (once, thrice)):
        lead = estimate([(1, first), (-1, second)])
        assert (lead.low, lead.value, lead.high) == (0, 0, 0)


def test_the_advised_number_of_seeds_or_episodes_does_tell():
    generator, values = np.random.default_rng(0), np.array([-1.0, 0, 1])
    sentence = verdict(ranking(a=unpaired("a", values + 1), b=unpaired("b", values)))
    seeds = int(re.search(r"about (\d+) seeds of each would tell", sentence)[1])
    told = stats.ttest_ind(generator.normal(1, 1, (seeds, 1000)), generator.normal(0, 1, (seeds, 1000))).pvalue < 0.05
    assert 0.75 < told.mean() < 0.92
    noise = np.tile([-1, 1], 10)
    sentence = verdict(ranking(a=sample("a", [2.2 + noise] * 3), b=sample("b", [[2.0] * 20], is_baseline=True)))
    episodes = int(re.search(r"about (\d+) test episodes would tell", sentence)[1])
    assert 0.75 < (stats.ttest_1samp(generator.normal(0.2, 1, (episodes, 1000)), 0).pvalue < 0.05).mean() < 0.92


def test_three_seeds_give_an_honest_interval_and_verdict():
    assert coverage(3, "normal", (0.1, 4, 1), 500) >= 0.92
    assert false_wins([3, 3], "normal", (0.1, 4, 1), 500) <= 0.06


@pytest.mark.full
@pytest.mark.parametrize("shape", SHAPES)
def test_coverage_from_2_to_10_seeds(shape):
    worst = {count: min(coverage(count, shape, each, 2000) for each in SPREADS) for count in (2, 3, 5, 10)}
    print(shape, worst)
    for count, share in worst.items():
        # A few seeds can all miss a long tail or fall in one of two modes, and then nothing in the data shows it.
        limits = {"very skewed": 0.87, "two modes": min(0.92, 0.98 - 2 * 0.5**count)}
        assert share >= limits.get(shape, 0.92)


@pytest.mark.full
@pytest.mark.parametrize("shape", SHAPES)
def test_equal_settings_are_seldom_told_apart(shape):
    designs = [(3, 3), (5, 5), (10, 10), (3, 10), (3, 3, 3), (3,) * 6]
    worst = {each: max(false_wins(each, shape, spreads, 2000) for spreads in SPREADS[:3:2]) for each in designs}
    print(shape, worst)
    assert max(worst.values()) <= 0.06


@pytest.mark.full
@pytest.mark.parametrize("shape", ["normal", "two modes"])
def test_equal_settings_are_seldom_told_apart_across_envs(shape):
    generator, wins = np.random.default_rng(0), []
    for _ in range(2000):
        envs = [
            [
                Contender(name, [(1, [each._replace(run=(env, each.run)) for each in runs])])
                for name, runs in equal_groups(generator, [3, 3], shape, spreads).items()
            ]
            for env, spreads in enumerate(SPREADS[:3])
        ]
        (first, _), (second, _) = across_envs(envs)
        wins.append(first.beats(second))
    print(shape, np.mean(wins))
    assert np.mean(wins) <= 0.06
