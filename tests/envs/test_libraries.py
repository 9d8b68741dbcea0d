"""Libraries whose habits rlrun has to know."""

from contextlib import closing

import numpy as np
import pytest
import yaml
from brought_envs import Clocks
from gymnasium.vector import AutoresetMode, VectorEnv
from helpers import ROOT, settings_for, small, spaces_for, summary, train

import rlrun
from rlrun.compose.migration import migrate
from rlrun.envs.adapters import make_envs
from rlrun.envs.make import make_env

METER = "env=batched_envs:Meter"


@pytest.mark.full
def test_atari_leaves_the_autoreset_mode_of_other_vector_envs_alone(monkeypatch):
    monkeypatch.setattr(VectorEnv, "metadata", {})
    make_envs(settings_for("Pong").env, spaces_for("Pong"), 1).close()
    assert VectorEnv.metadata == {}


@pytest.mark.parametrize(("writes", "mode"), [(False, AutoresetMode.NEXT_STEP), (True, AutoresetMode.SAME_STEP)])
def test_an_inherited_mode_counts_only_if_that_env_wrote_it(writes, mode, monkeypatch):
    monkeypatch.setattr(VectorEnv, "metadata", {"autoreset_mode": AutoresetMode.SAME_STEP})
    settings = settings_for("Cue", "env=batched_envs:Unmarked", f"env.kwargs.writes={writes}").env
    assert make_env(settings).unwrapped.batch.mode == mode


def test_evaluation_builds_one_copy_of_a_vector_env_of_a_fixed_size():
    class Counted(Clocks):
        now = most = 0

        def __init__(self):
            super().__init__(4)
            Counted.now += 1
            Counted.most = max(Counted.most, Counted.now)

        def close_extras(self):
            Counted.now -= 1

    class FromTheStartOfTraining:
        def on_start(self, run):
            Counted.most = Counted.now

    arguments = ["env.num_envs=4", "steps=32", "algo.rollout_steps=8", "eval.episodes=4"]
    run = rlrun.train(arguments, env=lambda: Counted(), callbacks=[FromTheStartOfTraining()])
    assert (summary(run)["eval_episodes"], summary(run)["eval_return"], Counted.most) == (4, 3, 2)


def test_an_async_vector_env_without_shared_memory_adds_no_step_to_an_episode():
    with make_env(settings_for("Cue", "env=batched_envs:meters_in_processes").env) as env:
        for seed in range(2):
            env.reset(seed=seed)
            assert [env.step(1)[1:3] for _ in range(3)] == [(2, False), (2, False), (2, True)]


def test_a_time_limit_lengthens_the_episodes_of_a_vector_env_that_ends_them_itself():
    with make_env(
        settings_for("Cue", "env=batched_envs:Unmarked", "env.time_limit=6", "env.action_repeat=2").env
    ) as env:
        env.reset(seed=0)
        assert [env.step(0)[3] for _ in range(6)] == [False] * 5 + [True]


@pytest.mark.parametrize(("wrapper", "reward"), [("Weighted", 7), ("Scaled", 10)])
def test_a_wrapper_that_needs_an_array_gets_one(wrapper, reward):
    env = make_env(settings_for("Cue", METER, f"env.wrappers=[{{_target_:batched_envs.{wrapper},weight:[2,3]}}]").env)
    env.reset(seed=0)
    assert env.step(1)[1] == reward


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([METER, "env.wrappers=[{_target_:batched_envs.Weighted,weight:[1]}]"], "one weight for each objective"),
        (
            ["algo=sac", "env=Pendulum-v1", "env.wrappers=[gymnasium.wrappers.ClipAction]"],
            "the wrapper ClipAction turns the env's Box(-2.0, 2.0",
        ),
    ],
)
def test_a_wrapper_that_is_at_fault_is_named(arguments, message, cli):
    outcome = cli(*small("Cue", *arguments))
    assert outcome.status == 2 and message in outcome.err


@pytest.mark.full
def test_dm_control_is_drawn_from_a_camera_that_follows_the_body(monkeypatch):
    settings, places = settings_for("dm_control/walker-walk-v0", "env.pixels=true").env, []

    def render(physics, camera_id=-1):
        """Needs no OpenGL. The free camera stands still."""
        places.append(0 if camera_id == -1 else physics.data.cam_xpos[camera_id, 0])
        return np.zeros((8, 8, 3), np.uint8)

    monkeypatch.setattr("rlrun.envs.make.prepare_to_draw", lambda family: None)
    monkeypatch.setattr("dm_control.mujoco.Physics.render", render)
    with make_env(settings) as env:
        env.reset(seed=0)
        env.unwrapped._env.physics.named.data.qpos["rootx"] += 10
        env.step(np.zeros(6))
    assert places[-1] - places[-2] == pytest.approx(10, abs=0.5)


def test_an_older_run_from_dm_controls_pixels_keeps_its_camera():
    config = yaml.safe_load((ROOT / "tests/fixtures/format-1/ppo/config.yaml").read_text())
    config["env"] |= {"id": "dm_control/walker-walk-v0", "pixels": True}
    assert migrate(config, "run")["env"]["kwargs"] == {"render_kwargs": {"camera_id": -1}}


@pytest.mark.full
def test_envpool_takes_a_longer_time_limit_and_the_presets_of_atari():
    pytest.importorskip("envpool")
    assert summary(train("envpool:Pendulum-v1", "env.time_limit=300", "steps=64"))["eval_metrics"]["length"] == 300
    pooled, plain = settings_for("envpool:Pong-v5"), settings_for("Pong")
    assert pooled.algo == plain.algo and spaces_for("envpool:Pong-v5") == spaces_for("Pong")
    with closing(make_envs(pooled.env, spaces_for("envpool:Pong-v5"), 2)) as envs:
        assert envs.reset([(0, 0, 0)] * 2)["observation"].shape == (2, 4, 32, 32) and envs.is_idle is not None
