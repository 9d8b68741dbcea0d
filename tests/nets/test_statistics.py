"""Observations and rewards of any size: rare outliers, odd units, and statistics that no longer fit."""

from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import assert_same_training, checkpoint, full, identical, metrics, summary, train

import rlrun
from rlrun.errors import RunError
from rlrun.experience.reward_limit import RewardLimit
from rlrun.nets.normalizer import GuardedNormalizer
from rlrun.nets.robust_normalizer import RobustNormalizer

BATCH_SIZES = pytest.mark.parametrize("rows", [8, 1024])


def on_sign(*overrides, **kwargs):
    settings = [f"env.kwargs.{name}={value}" for name, value in kwargs.items()]
    return rlrun.train(["env=odd_numbers:Sign", "steps=1e4", "eval.every=0", *settings, *overrides])


def hits(run):
    return summary(run)["eval_metrics"]["hits"]


def noise(count, *shape):
    return torch.randn(count, *shape, generator=torch.Generator().manual_seed(count))


def fitted(data, rows, normalizer=None):
    normalizer = normalizer or RobustNormalizer(data.shape[1:], "reading", True, data.dtype == torch.float64)
    for batch in data.split(rows):
        normalizer.update(batch)
    return normalizer


def is_standard(values):
    return abs(values.mean()) < 0.15 and 0.85 < values.std() < 1.15


@BATCH_SIZES
def test_ordinary_data_gives_the_plain_statistics_exactly(rows):
    base = noise(2048, 5)
    data = torch.stack([base[:, 0], 50 + 9 * base[:, 1], base[:, 2].exp(), 0 * base[:, 3] + 3, base[:, 4] > 2.5], 1)
    assert torch.equal(fitted(data, rows)(data), fitted(data, rows, GuardedNormalizer((5,)))(data))


@BATCH_SIZES
@pytest.mark.parametrize("size", [1e4, -1e30, 3e38])
def test_rare_outliers_are_left_out_wherever_they_come_and_are_named(rows, size, caplog):
    clean = noise(2048, 2)
    data = clean.clone()
    data[[0, 200, 700, 1500], 1] = size
    normalizer = fitted(data, rows)
    assert all(map(is_standard, normalizer(clean).T)) and normalizer(data)[0, 1].abs() == 10
    assert all(each.isfinite().all() for each in normalizer.state_dict().values())
    assert "the env's reading[1] was " in caplog.text


@BATCH_SIZES
@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e-27, 1e-26), (1e23, 0), (30, 1.7e9), (1e3, 1.7e18)])
def test_units_do_not_matter(rows, scale, offset):
    data = offset + scale * noise(1024, 1).double()
    data = data if offset > 1 else data.float()
    normalizer, loaded = fitted(data, rows), RobustNormalizer((1,), "reading", True, offset > 1)
    loaded.load_state_dict(normalizer.state_dict())
    assert is_standard(normalizer(data)) and torch.equal(loaded(data), normalizer(data))


@pytest.mark.parametrize(("size", "jitter"), [(1, 0), (1e-9, 0), (1e9, 0), (1, 1e-6)])
def test_a_flag_that_is_rarely_set_stays_visible(size, jitter):
    data = jitter * noise(8192, 1)
    data[3000::3000] = size
    unset, is_set = fitted(data, 256)(torch.tensor([[0.0], [size]]))
    assert abs(unset) < 0.1 and is_set == 10


@pytest.mark.parametrize("rows", [32, 1024])
def test_a_scale_that_grows_is_followed(rows):
    later = 1e6 * noise(8192, 1)
    assert 0.8 < fitted(torch.cat([noise(4096, 1), later]), rows)(later).std() < 2


def test_padding_counts_for_nothing():
    data, is_real = 5 + noise(1024, 2), torch.arange(1024) % 3 == 0
    padded = data * is_real[:, None]
    padded[3, 0] = 1e9
    normalizer = RobustNormalizer((2,), "nodes", is_padded=True)
    for _ in range(2):
        normalizer.update(padded, is_real)
    assert all(map(is_standard, normalizer(data).T))


@BATCH_SIZES
@pytest.mark.parametrize("was_plain", [False, True])
def test_inherited_statistics_are_replaced_only_where_they_no_longer_fit(rows, was_plain):
    source = fitted(noise(20_000, 4), 1000, GuardedNormalizer((4,)) if was_plain else None)
    normalizer = RobustNormalizer((4,), "reading", True)
    normalizer.load_state_dict(source.state_dict())
    normalizer.look_again()
    data = noise(max(256, rows), 4) * torch.tensor([1e-5, 1e5, 1, 0.5]) + torch.tensor([0, 0, 273, 1])
    read = fitted(data, rows, normalizer)(data)
    assert all(map(is_standard, read.T[:3])) and torch.equal(read[:, 3], source(data)[:, 3])


def limit_after(reward, terminated=None, rows=32, action=None):
    """Unless given, the actions follow the number of outliers so far, so no one action comes with them all."""
    limit, never = RewardLimit(300), torch.zeros_like(reward, dtype=torch.bool)
    action = (reward < 0).cumsum(0) % 2 if action is None else action
    series = reward, never if terminated is None else terminated, never, action
    for rewards, *ends, actions in zip(*(each[:, None].split(rows) for each in series), strict=True):
        limit.update(rewards, *ends, SimpleNamespace(reward=rewards, action=actions, extras={}))
    return limit


def test_a_rare_reward_counts_in_full_once_it_is_seen_to_follow_from_an_action():
    steps, large = torch.arange(40_000), torch.tensor(-1e6)
    reward, action = torch.where(steps % 2000 == 1999, large, 1), steps % 2
    assert limit_after(reward[:8000], action=action[:8000])(large) == -300
    assert limit_after(reward, action=action)(large) == -1e6


@pytest.mark.parametrize("rows", [32, 1024])
@pytest.mark.parametrize("unit", [1, 1e-9])
def test_a_reward_is_limited_only_while_its_size_is_rare(rows, unit):
    steps, large = torch.arange(20_000), torch.tensor(-1e6 * unit)

    def counted(is_large, others=unit, terminated=None):
        return limit_after(torch.where(is_large, large, others), terminated, rows)(large).item() / unit

    assert counted(steps % 2000 == 0) == pytest.approx(-300)
    assert counted(steps % 2000 == 1999, terminated=steps % 10 == 9) == pytest.approx(-300)
    is_goal = steps % 5000 == 4999
    in_full = counted(steps % 300 == 299), counted(steps > 19_900), counted(is_goal, 0), counted(is_goal, unit, is_goal)
    assert in_full == pytest.approx([-1e6] * 4)


@pytest.mark.parametrize("algo", ["ppo", *map(full, ["dqn", "sac", "dreamer", "ppo_gnn"])])
def test_an_ordinary_run_is_the_same_as_with_plain_statistics(algo):
    env, pace = ("CartPole-v1" if algo == "dqn" else "Pendulum-v1"), ("steps=384", "eval.episodes=0")
    robust, plain = (
        checkpoint(train(env, f"algo={algo}", *pace, f"algo.robust_statistics={each}"))["policy"]
        for each in (True, False)
    )
    assert identical({name: robust[name] for name in plain}, dict(plain))


@pytest.mark.parametrize("algo", ["ppo", full("dqn")])
def test_a_resume_before_the_first_look_is_exact(algo, cli):
    arguments = "Drift", f"algo={algo}", "env=odd_numbers:Sign", "env.kwargs.offset=1.7e9", "schedule_steps=384"
    halves = train(*arguments, "steps=128")
    assert cli("resume", halves, "steps=384").is_clean
    assert_same_training(halves, train(*arguments, "steps=384"))


@pytest.mark.parametrize("where", ["policy", "algorithm"])
def test_no_checkpoint_holds_nan(where):
    class Spoil:
        def on_update(self, run):
            learner = run._trainer.learner
            optimizer, normalizer = learner.algorithm.optimizer, learner.policy.return_normalizer
            (normalizer.mean if where == "policy" else optimizer.moments["square"][0]).fill_(torch.nan)

    with pytest.raises(RunError, match=f"the {where}'s (return_normalizer.mean|optimizer.square.0) is NaN"):
        rlrun.train(["env=CartPole-v1", "steps=1", "eval.episodes=0", "out=run"], callbacks=[Spoil()])
    assert checkpoint("run")["step"] == 0


@pytest.mark.full
@pytest.mark.parametrize(
    ("algo", "kwargs"),
    [
        ("ppo", {"glitch": 1e30, "pay": 1e-9}),
        ("ppo", {"scale": 1e-9, "spike": -1e30}),
        ("ppo", {"disaster": 1e4}),
        ("dqn", {"glitch": 1e4, "spike": -1e6}),
        ("dqn", {"disaster": 1e4}),
        ("dqn", {"disaster": 1e4, "risk": 0.001}),
        ("sac", {"continuous": True, "spike": 1e6, "scale": 30, "offset": 1.7e9}),
    ],
)
def test_odd_numbers_are_learned_from(algo, kwargs):
    assert hits(on_sign(f"algo={algo}", f"steps={2e4 if algo == 'ppo' or 'risk' in kwargs else 1e4}", **kwargs)) > 9


@pytest.mark.full
def test_a_timestamp_is_learned_from_and_exported(cli):
    run = on_sign(scale=30, offset=1.7e9)
    assert hits(run) > 9 and cli("export", run).status == 0
    times = 1.7e9 + np.array([[-20.0], [-8], [8], [20]])
    assert onnxruntime.InferenceSession(run / "policy.onnx").run(None, {"observation": times})[0].tolist() == [
        0,
        0,
        1,
        1,
    ]
    assert [rlrun.load(run).act(time) for time in times] == [0, 0, 1, 1]


def test_mps_refuses_a_reading_that_it_would_round_away(cli):
    outcome = cli("env=odd_numbers:Sign", "env.kwargs.offset=1.7e9", "device=mps")
    assert outcome.status == 2 and "observation changes too finely for float32" in outcome.err


@pytest.mark.full
def test_fine_tuning_follows_a_change_of_units_and_otherwise_starts_from_the_same_policy():
    source = on_sign(scale=1000, pay=1000)
    assert hits(on_sign(f"init_from={source}", "steps=3e3", scale=0.01, pay=0.01)) > 9
    assert metrics(on_sign(f"init_from={source}", "steps=2e3", scale=1000, pay=1000))[0]["train/hits"] > 9
