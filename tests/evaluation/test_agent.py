"""What `rlrun.load` gives."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import TESTS, full, train

import rlrun


@pytest.mark.parametrize("env", ["Masked", *map(full, ("Nested", "Shifted", "Dials", "Offside"))])
def test_a_vector_envs_batch_gets_the_actions_that_its_rows_would(env, shared_run):
    agent = rlrun.load(shared_run(env))
    envs = gym.vector.SyncVectorEnv([agent.make_env] * 4)
    actions = agent.act(*envs.reset(seed=0))
    one_by_one = [agent.act(*agent.make_env().reset(seed=seed)) for seed in range(4)]
    assert envs.action_space.contains(actions) and np.allclose(actions, one_by_one)


def test_each_row_of_a_batch_has_its_own_memory():
    """This policy takes action 1 on an episode's second step alone."""
    agent = rlrun.load(train("Counter", f"--config-dir={TESTS / 'fixtures'}", "algo=remembering", "steps=1"))
    batch = np.stack([agent.make_env().reset(seed=0)[0]] * 2)
    assert agent.act(batch).tolist() == [0, 0]
    agent.reset([False, True])
    assert [agent.act(batch).tolist() for _ in range(2)] == [[1, 0], [0, 1]]
    with pytest.raises(ValueError, match=r"episodes of 2 envs, and was now given 1\. Call agent\.reset"):
        agent.act(batch[0])


def test_make_env_gives_trainings_env_or_evaluations():
    agent = rlrun.load(rlrun.train(["algo=random", "env=tiny_envs:Constant-v0", "eval.env.kwargs.length=2"]))
    assert [agent.make_env(evaluation=each).unwrapped.length for each in (False, True)] == [5, 2]


def test_loading_leaves_the_callers_generators_alone(shared_run, monkeypatch):
    run, seeded = shared_run("Masked"), []
    for module, function in [(torch.cuda, "manual_seed"), (torch.cuda, "manual_seed_all"), (torch.mps, "manual_seed")]:
        monkeypatch.setattr(module, function, seeded.append)
    before = torch.get_rng_state()
    rlrun.load(run)
    assert seeded == [] and torch.equal(torch.get_rng_state(), before)
    torch.manual_seed(5)
    assert 5 in seeded  # which shows that a GPU's seeding would have been seen
