"""Combinations that can't work are refused with the reason, before a folder is made."""

import pytest
import torch
from helpers import checkpoint, small, train


@pytest.mark.parametrize(
    ("arguments", "messages"),
    [
        (
            "algo=td3 env=CartPole",
            ["td3 needs continuous actions, but CartPole-v1 has Discrete(2).", ": ppo, a2c, dqn."],
        ),
        ("algo=dqn env=Pendulum", ["dqn needs discrete actions, but Pendulum-v1 has Box", ": ppo, a2c, td3, sac."]),
        ("algo=sac env=tiny_envs:Unbounded-v0", ["sac needs actions with bounds", ": ppo, a2c."]),
        ("algo=ppo env=GraphCrawl", ["ppo can't read a Graph observation", "For this env: ppo_gnn."]),
        ("algo=dreamer env=tiny_envs:Unbounded-v0", ["dreamer needs actions with bounds"]),
        ("algo=dreamer env=CartPole algo.gamma=0", ["algo.gamma", "reward arrives with the next state"]),
        ("algo=dreamer_pool env=CartPole algo.workers=2", ["dreamer_pool learns from one replay buffer"]),
        ("algo=dreamer env=CartPole algo.horizon=1e7", ["imagination (the batch x algo.horizon)"]),
        ("algo=dqn env=GraphCrawl", ["dqn can't read a Graph observation"]),
        ("algo=ppo_gnn env=CartPole", ["ppo_gnn needs a Graph among the observations"]),
        ("algo=td3_smp env=CarRacing", ["td3_smp needs an observation that is one flat Box"]),
        ("algo=td3_smp env=BipedalWalker env.frame_stack=2", ["one flat Box, unstacked"]),
        ("algo=dqn env=CartPole algo.tau=0", ["greater than 0"]),
        ("algo=ppo_gnn env=GraphCrawl algo.net.lstm=8", ["a graph network can't have algo.net.lstm"]),
        ("algo=ppo_gnn env=GraphCrawl env.frame_stack=2", ["can't stack graphs"]),
        ("algo=ppo_gnn env=GraphCrawl algo.net.graph.edge_features=true", ["have no features"]),
        ("algo=ppo_gnn env=GraphCrawl algo.net.graph.round=1", ["Did you mean algo.net.graph.rounds?"]),
        ("algo=ppo env=CartPole algo.noise=full", ["Add algo.net.branches=256"]),
        ("algo=ppo_lstm env=CartPole algo.net.shared=false", ["which serve both outputs"]),
        ("algo=ppo_lstm env=CartPole algo.sequence_length=5", ["should divide algo.rollout_steps=128"]),
        ("algo=dqn env=CartPole algo.workers=2", ["dqn learns from one replay buffer"]),
        ("algo=a3c env=CartPole algo.workers=17", ["more than env.num_envs=16"]),
        ("algo=a3c env=CartPole device=cuda", ["share their weights in the CPU's memory", "algo.workers=0"]),
        ("algo=dqn env=Pong algo.replay_size=1e9", ["the replay buffer (algo.replay_size): 1,8"]),
        ("algo=dqn env=CartPole algo.replay_size=5", ["algo.replay_size=5 is too small"]),
    ],
)
def test_a_combination_that_can_not_work_is_refused(arguments, messages, cli, tmp_path):
    outcome = cli(*arguments.split())
    assert outcome.status == 2 and all(message in outcome.err for message in messages), outcome.err
    assert not list(tmp_path.iterdir())


@pytest.mark.full
@pytest.mark.parametrize(
    ("env", "algo", "ignored", "effective"),
    [
        ("Cue", "ppo", "algo.kl_coef=1 algo.sequence_length=2 algo.init_log_std=1 env.noop_max=1", "algo.clip=0.3"),
        ("Cue", "a2c", "algo.net.image_features=3 algo.noise_log_precision=1 checkpoint.replay_buffer=false", ""),
        ("Cue", "dqn", "algo.temperature_end=9 algo.priority_exponent=1", "algo.epsilon_end=0.9"),
        ("Cue", "dreamer", "algo.init_std=3 algo.image_weight=3", "algo.horizon=3"),
        ("PixelReach-v0", "ppo", "algo.net.hidden=[3] algo.net.activation=elu", "algo.net.image_features=3"),
    ],
)
def test_a_key_without_effect_gets_a_warning_and_changes_nothing(env, algo, ignored, effective, cli):
    arguments = [f"algo={algo}", "steps=128", "eval.episodes=0", *effective.split()]
    outcome = cli(*small(env, *arguments, *ignored.split(), "out=warned"))
    named = {
        each.split("=")[0] for each in f"{ignored} {effective}".split() if f"{each.split('=')[0]} has no" in outcome.err
    }
    assert named == {each.split("=")[0] for each in ignored.split()}
    torch.testing.assert_close(
        checkpoint("warned")["policy"], checkpoint(train(env, *arguments))["policy"], rtol=0, atol=0
    )


def test_a_sweep_over_a_key_without_effect_is_warned_of_once(cli):
    outcome = cli("-m", *small("Cue", "steps=1", "algo.kl_coef=1,2"))
    assert outcome.err.count("algo.kl_coef has no effect without algo.noise=hierarchical.") == 1
