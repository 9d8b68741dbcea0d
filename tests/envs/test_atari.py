import numpy as np
import pytest
from helpers import settings_for, spaces_for, summary, train

import rlrun
from rlrun.envs.adapters.atari import AtariEnvs
from rlrun.envs.adapters.local import LocalEnvs
from rlrun.envs.atari import LIFE_LOST, protocol


def one_env(path, game, *overrides):
    settings = settings_for(game, *overrides).env
    envs = AtariEnvs(settings, 1, 1) if path == "vector" else LocalEnvs(settings, spaces_for(game, *overrides), 1)
    return envs, envs.reset([(0, 0, 0)])


def step(envs, action):
    envs.send(np.array([action]))
    return envs.receive()


@pytest.mark.parametrize(("env", "sticky"), [("Pong", 0), ("PongNoFrameskip-v4", 0), ("ALE/Pong-v5", 0.25)])
def test_the_id_decides_sticky_actions_and_every_spelling_gets_the_preset(env, sticky):
    settings = settings_for(env).env
    assert (protocol(settings)["sticky_actions"], protocol(settings)["frame_skip"], settings.image_size) == (
        sticky,
        4,
        32,
    )


@pytest.mark.parametrize("path", ["vector", "gymnasium"])
def test_a_lost_life_is_terminal_but_the_bricks_stay_and_a_game_has_one_score(path):
    envs, _ = one_env(path, "Breakout")
    actions, lives_lost, score, bricks = np.random.default_rng(0), 0, 0, []
    for _ in range(2000):
        result = step(envs, actions.choice([0, 2, 3]))  # never FIRE: rlrun serves
        score += result.reward[0]
        if result.terminated[0]:
            lives_lost += 1
            bricks.append(int(result.final_observations[0]["observation"][-1, 11:19].sum()))
        if result.episodes:
            break
    assert lives_lost == 5 and result.episodes[0]["return"] == score > 0
    assert bricks == sorted(bricks, reverse=True) and bricks[-1] < result.observation["observation"][0, -1, 11:19].sum()


def test_scores_are_raw():
    envs, _ = one_env("vector", "ALE/SpaceInvaders-v5")
    assert max(step(envs, 1).reward[0] for _ in range(200)) >= 5


@pytest.mark.parametrize("game", ["Pong", "Breakout"])
def test_both_paths_show_the_same_game(game):
    (vector, first), (gymnasium, second) = (one_env(path, game, "env.noop_max=0") for path in ("vector", "gymnasium"))
    for action in np.random.default_rng(0).integers(4, size=100):
        assert np.abs(first["observation"].astype(int) - second["observation"]).max() <= 1
        results = step(vector, action), step(gymnasium, action)
        assert results[0].reward == results[1].reward and results[0].terminated == results[1].terminated
        first, second = (result.observation for result in results)


def test_a_run_records_its_protocol_and_loads():
    run = train("Pong", "env.num_envs=2", "steps=64", "env.time_limit=20", "eval.episodes=1")
    assert summary(run)["atari_protocol"]["emulator"] == "vector"
    agent = rlrun.load(run)
    observation, info = agent.make_env().reset(seed=0)
    assert observation.shape == (4, 32, 32) and agent.act(observation, info) in range(6)


@pytest.mark.full
def test_wrappers_select_the_gymnasium_path_which_resumes_exactly(cli):
    wrapped = "env.wrappers=[gymnasium.wrappers.RecordEpisodeStatistics]"
    run = train("Pong", wrapped, "env.num_envs=1", "steps=16", "eval.episodes=0")
    assert summary(run)["atari_protocol"]["emulator"] == "gymnasium"
    outcome = cli("resume", run, "steps=32")
    assert outcome.is_clean


@pytest.mark.full
def test_a_loaded_agent_forgets_at_a_lost_life_as_it_did_in_training():
    agent = rlrun.load(train("Breakout", "algo=ppo_lstm", "env.num_envs=1", "steps=1", "eval.episodes=0"))
    observation, _ = agent.make_env().reset(seed=0)
    memories = []
    for info in ({}, {}, {LIFE_LOST: True}):
        agent.act(observation, info)
        memories.append(agent._state[0].tolist())
    assert memories[0] == memories[2] != memories[1]
