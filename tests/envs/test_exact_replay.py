"""Envs whose state is hard to bring back: the resume is exact, or says that it isn't."""

import numpy as np
import pytest
from helpers import assert_same_training, checkpoint, identical, settings_for, spaces_for, train

from rlrun.envs.adapters import atari
from rlrun.envs.adapters.local import LocalEnvs
from rlrun.envs.batch import TRAINING


@pytest.mark.full
@pytest.mark.parametrize("others", [["env.time_limit=20"], pytest.param([], marks=pytest.mark.full)])
def test_a_run_on_atari_resumes_exactly_from_seeds_that_each_env_took_at_its_own_time(others, cli, monkeypatch):
    monkeypatch.setattr(atari, "STEPS_BETWEEN_SEEDS", 20)
    half = 64 if others else 608
    sticky = "env.kwargs.repeat_action_probability=0.25"
    arguments = ["env.num_envs=2", sticky, "eval.episodes=0", "algo.epochs=1", f"schedule_steps={2 * half}", *others]
    halves = train("Breakout", *arguments, f"steps={half}")
    histories = checkpoint(halves)["collector"]["histories"]
    assert all(each["seed"] > 0 for each in histories)
    assert others or len({len(each["actions"]) for each in histories}) == 2
    assert cli("resume", halves, f"steps={2 * half}").is_clean
    assert_same_training(halves, train("Breakout", *arguments, f"steps={2 * half}"))


def test_a_new_bipedal_walker_goes_on_as_a_used_one_does():
    env, limit = "BipedalWalker-v3", 200
    settings, spaces = settings_for(env, f"env.time_limit={limit}").env, spaces_for(env)
    used, new = (LocalEnvs(settings, spaces, 1, max_replay_steps=1000) for _ in range(2))
    actions = np.random.default_rng(0).uniform(0, 1, (6 * limit, 1, len(spaces.actions.low))).astype(np.float32)

    def play(envs, actions):
        return [vars(envs.send(action) or envs.receive()) for action in actions]

    used.reset([(0, TRAINING, 0, 0)])
    play(used, actions[: 3 * limit + 5])
    assert new.restore(used.histories())[0] is not None
    assert identical(play(used, actions[3 * limit :]), play(new, actions[3 * limit :]))


def test_an_env_whose_past_shows_only_late_in_an_episode_is_found_out(cli):
    run = train("steered_envs:Worn-v0", "steps=128")
    outcome = cli("resume", run, "steps=256")
    assert outcome.status == 0 and "this resume is not exact: the env is not deterministic" in outcome.err
