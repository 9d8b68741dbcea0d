import os
import subprocess
import sys
from ctypes.util import find_library
from importlib.util import find_spec

import numpy as np
import pytest
from helpers import assert_same_training, full, metrics, settings_for, small, summary, train

import rlrun
from rlrun.envs.make import make_env
from rlrun.envs.wrappers import resize


def env_for(*arguments):
    return make_env(settings_for(*arguments).env)


def test_action_repeat_sums_rewards_and_the_time_limit_counts_agent_steps():
    row = metrics(train("Endless", "env.action_repeat=3", "env.time_limit=4"))[-1]
    assert (row["train/return"], row["train/length"], row["eval/length"]) == (12, 4, 4)


def test_a_time_limit_may_be_longer_than_the_envs_own():
    assert metrics(train("Pendulum-v1", "env.time_limit=250", "eval.episodes=1"))[-1]["eval/length"] == 250


def test_wrappers_apply_in_order_with_their_arguments():
    clip = "{_target_:gymnasium.wrappers.ClipReward,max_reward:2}"
    run = train(
        "Tens",
        f"env.wrappers=[gymnasium.wrappers.FlattenObservation,{clip}]",
    )
    assert summary(run)["eval_return"] == 6
    assert type(rlrun.load(run).make_env()).__name__ == "ClipReward"


def test_pixels_come_from_render():
    env = env_for("Drawn", "env.pixels=true", "env.image_size=20", "env.grayscale=true", "env.frame_stack=2")
    env.reset(seed=0)
    observation = env.step(0)[0]
    assert observation.shape == (2, 20, 20) and observation[:, 0, 0].tolist() == [0, 5]


def test_resizing_averages_areas():
    assert resize(np.uint8([[0, 30, 60]] * 3), 2).tolist() == [[10, 50]] * 2


def test_a_part_that_cannot_be_encoded_is_named_with_the_way_out(cli):
    outcome = cli(*small("Mission"))
    assert outcome.status == 2 and "'mission', a Text" in outcome.err and "env.ignore=[mission]" in outcome.err
    assert cli(*small("Mission", "env.ignore=[mission]")).status == 0


def test_subprocesses_give_the_same_run():
    assert_same_training(train("Masked", "env.workers=3", "eval.episodes=1"), train("Masked"))


@pytest.mark.full
@pytest.mark.parametrize(
    "arguments",
    [
        ["Taxi-v4"],
        ["MiniGrid-Empty-5x5-v0", "env.ignore=[mission]"],
        ["HalfCheetah-v5", "env.time_limit=20"],
        full(["CarRacing-v3", "env.time_limit=8", "env.num_envs=1", "steps=16"]),
        full(["dm_control/cartpole-balance-v0", "env.time_limit=20"]),
        ["CartPole-v1", "env.pixels=true", "env.num_envs=1", "steps=16"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_third_party_envs_train(arguments):
    if arguments[0].startswith("dm_control"):
        pytest.importorskip("shimmy")
    outcome = summary(train(*arguments, "eval.episodes=1"))
    assert outcome["status"] == "finished" and np.isfinite(outcome["eval_return"])


@pytest.mark.skipif(not (find_spec("triton") and find_library("OSMesa")), reason="needs torch's CUDA build and OSMesa")
def test_torchs_compiler_loads_after_mujoco_has_chosen_osmesa():
    code = "from rlrun.envs.catalog import identify; identify('Hopper-v5'); import mujoco, torch._dynamo"
    assert subprocess.run([sys.executable, "-c", code], env=os.environ | {"MUJOCO_GL": "osmesa"}).returncode == 0


def test_a_wrapper_may_take_gradients():
    assert metrics(train("Tens", "env.wrappers=[awkward.learning]", "eval.episodes=0"))[-1]["train/return"] == 9


def test_a_name_that_atari_shares_means_the_other_env():
    assert settings_for("Cue", "env=Blackjack").env.id == "Blackjack-v1"


def test_mujoco_prints_nothing_and_leaves_no_file(capfd, tmp_path):
    env_for("HalfCheetah-v5")
    assert capfd.readouterr() == ("", "") and not list(tmp_path.iterdir())
