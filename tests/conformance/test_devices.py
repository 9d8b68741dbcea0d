"""Every update on a device that is not the CPU."""

import pytest
import torch
from adapters import if_it_has
from helpers import (
    UPDATE_RULES,
    checkpoint,
    full,
    learner_and_collector,
    quick_on,
    settings_for,
    skip_if_refused,
    spaces_for,
    train,
)
from without_gpu import META, StrictDevice

from rlrun.algos.contract import algorithm_class, make_algorithm
from rlrun.nets.policy import to_device
from rlrun.training.learner import LocalLearner

CUT = "env.kwargs.truncate=true", "env.kwargs.length=3"


def update_on_another_device(algo, env, *overrides):
    skip_if_refused(algo, env)
    two_steps = if_it_has(algo, epochs=2, batch_size=64, learning_starts=0, updates_per_step=2 / 8, warmup_updates=1)
    arguments = env, f"algo={algo}", *(CUT if env != "Marked" else ()), *two_steps, "algo.rollout_steps=4", *overrides
    arguments += (*if_it_has(algo, sequence_length=2),)
    settings, spaces, (_, collector) = (
        settings_for(*arguments),
        spaces_for(*arguments),
        learner_and_collector(*arguments, envs=2),
    )
    collector.fill(4, lambda: False)
    policy = algorithm_class(settings.algo).make_policy(settings.algo, spaces).to(META)
    learner = LocalLearner(settings, spaces, policy, make_algorithm(settings, spaces, policy, 2), collector, bool)
    with StrictDevice() as device:
        collected = collector.take()
        assert any(name.startswith("loss/") for name in learner.learn(collected, 0).metrics)
    with StrictDevice(), torch.no_grad():
        observation, episode_start = to_device((collected.segment.last_observation, collected.segment.ended[-1]), META)
        assert policy(observation, policy.initial_state(2), episode_start, explore=True).action.is_meta
    return device


@quick_on(*UPDATE_RULES, "ppo_lstm", "ppo_gnn", "hpa3c")
@pytest.mark.parametrize("env", ["Offside", "Masked", full("Nested")])
def test_an_update_mixes_no_devices_and_waits_once(algo, env):
    assert update_on_another_device(algo, env).waits == 1


@pytest.mark.parametrize(
    ("algo", "override", "waits"), [("ppo", "algo.target_kl=0.1", 1 + 2), ("dqn", "algo.prioritized=true", 1 + 1)]
)
def test_a_kl_stop_waits_once_an_epoch_and_priorities_once_a_rollout(algo, override, waits):
    assert update_on_another_device(algo, "Masked", override).waits == waits


@pytest.mark.parametrize("algo", ["ppo", "dqn", "sac", "dreamer"])
def test_images_cross_as_bytes(algo):
    shape = spaces_for("Marked").parts[0].shape
    images = [each for each in update_on_another_device(algo, "Marked").uploads if each.shape[-len(shape) :] == shape]
    assert images and {each.dtype for each in images} == {torch.uint8}


@pytest.mark.full
@pytest.mark.parametrize(("algo", "module"), [("ppo_lstm", "network"), ("ppo_gnn", "graph")])
def test_fixed_shapes_give_the_same_training(algo, module, monkeypatch):
    usual = checkpoint(train("Drift", f"algo={algo}", "steps=128"))["policy"]
    monkeypatch.setattr(f"rlrun.nets.{module}.shapes_may_vary", lambda like: False)
    torch.testing.assert_close(
        checkpoint(train("Drift", f"algo={algo}", "steps=128"))["policy"], usual, rtol=1e-3, atol=1e-4
    )
