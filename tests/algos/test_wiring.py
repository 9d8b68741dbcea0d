"""Formulas that are right can still be left out of the update. These tests fail if one is."""

import math

import pytest
import torch
from helpers import checkpoint, identical, learner_and_segment, train

from rlrun.algos.ppo import shuffled_minibatches
from rlrun.experience.replay import Batch
from rlrun.nets.normalizer import Normalizer


@pytest.mark.parametrize(
    ("run", "change"),
    [
        ("Drift algo=ppo algo.clip=0.001", "algo.anneal_clip_to=0.1"),
        ("Drift algo=ppo algo.clip=0.001", "algo.value_clip=1e-3"),
        ("Drift algo=ppo algo.clip=0.001", "algo.normalize_rewards=false"),
        ("Drift algo=hpa3c", "algo.kl_coef=1"),
        ("Offside algo=ppo algo.lr=0.3", "algo.bounds_coef=0"),
        ("Drift algo=dqn algo.prioritized=true", "algo.importance_exponent=1"),
        ("Drift algo=dqn algo.prioritized=true", "algo.clip_rewards=true"),
        ("Drift algo=dqn algo.prioritized=true", "algo.epsilon_end=0.9"),
        ("Drift algo=td3 algo.prioritized=true", "algo.importance_exponent=1"),
    ],
)
def test_a_setting_changes_the_weights_that_are_learned(run, change, shared_run):
    arguments = *run.split(), "steps=192", "eval.episodes=0"
    usual, changed = (checkpoint(each)["policy"] for each in (shared_run(*arguments), train(*arguments, change)))
    weights = [name for name in usual if name.endswith("weight")]
    assert any(not identical(usual[name], changed[name]) for name in weights)


def test_minibatches_hold_each_sequence_once_in_a_new_order_each_epoch():
    torch.manual_seed(0)
    sequences = torch.arange(40).view(2, 20)
    first, second = (torch.cat(shuffled_minibatches(sequences, 3), 1) for _ in range(2))
    assert sorted(first.T.tolist()) == sequences.T.tolist() and not torch.equal(first, second)


def test_sacs_target_is_the_lower_critic_plus_the_entropy_bonus(monkeypatch):
    sac, _ = learner_and_segment("Offside", "algo=sac", "algo.temperature_start=0.5")
    monkeypatch.setattr("rlrun.algos.sac.squashed_sample", lambda _: (torch.zeros(1, 2), torch.tensor([-3.0])))
    monkeypatch.setattr(sac.critics.target.network.q, "forward", lambda *_: torch.tensor([[7.0], [4.0]]))
    batch = Batch(None, None, None, None, {"observation": torch.ones(1, 1)}, None, None)
    assert sac.bootstrap(batch).item() == pytest.approx(4 + 0.5 * 3)


def test_an_outlier_is_normalised_to_no_more_than_the_limit():
    normalizer = Normalizer((), limit=3)
    normalizer.update(torch.tensor([-2.0, 2.0]))
    assert normalizer(torch.tensor([-math.inf, 4, 1e6])).tolist() == pytest.approx([-3, 2, 3])
