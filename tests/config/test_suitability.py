"""Combinations that can't work are refused with the reason, before a folder is made."""

import pytest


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
        ("algo=ppo_lstm env=CartPole algo.sequence_length=5", ["should divide algo.rollout_steps=32"]),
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
