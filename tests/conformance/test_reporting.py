"""Ways in which reported numbers go wrong. Every algorithm in conf/algo runs these."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tiny_envs
from helpers import (
    assert_same_training,
    checkpoint,
    every_algorithm,
    identical,
    metrics,
    settings_for,
    summary,
    train,
    untimed,
)

import rlrun

pytestmark = every_algorithm


def test_logged_returns_are_raw(algo):
    known = settings_for("Tens", f"algo={algo}").algo.to_dict()
    switches = [f"algo.{key}=true" for key in ("clip_rewards", "normalize_rewards") if key in known]
    rows = metrics(train("Tens", f"algo={algo}", "eval.every=64", *switches))
    for phase in ("train", "eval"):
        assert {(row[f"{phase}/return"], row[f"{phase}/length"], row[f"{phase}/is_success"]) for row in rows} == {
            (30, 3, 1)
        }


def test_offset_observations_are_understood_after_a_reload_and_evaluation_changes_no_file(algo, cli):
    run = train("Cue", f"algo={algo}", "env.kwargs.offset=1000", "steps=1536", "algo.lr=5e-3", "eval.episodes=20")
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    assert json.loads(cli("eval", run, "--json").out)["eval_return"] == summary(run)["eval_return"] == 1
    assert {path: path.read_bytes() for path in run.rglob("*") if path.is_file()} == before


def test_evaluation_does_not_favour_short_episodes(algo):
    run = train("Uneven", f"algo={algo}", "env.num_envs=2", "eval.episodes=10", "eval.every=0")
    assert metrics(run)[-1]["eval/length"] == 50.5


def test_no_episode_seed_is_shared_between_runs_or_with_evaluation(algo):
    tiny_envs.SeedLog.seeds.clear()
    for seed in range(10):
        train("SeedLog", f"algo={algo}", f"seed={seed}", "env.num_envs=8", "steps=256", "eval.every=128")
    seeds = [seed for seed in tiny_envs.SeedLog.seeds if seed != 0]  # 0 is the look that rlrun takes at the spaces.
    assert len(set(seeds)) == len(seeds) > 400


def test_an_endless_episode_is_cut_and_said_to_be(algo, cli):
    outcome = cli(f"algo={algo}", "env=tiny_envs:Endless-v0", "steps=1", "eval.episodes=1", "out=run")
    assert "1 of 1 evaluation episodes were cut at 10000 steps" in outcome.err
    assert (summary("run")["eval_return"], summary("run")["eval_episodes_cut"]) == (10_000, 1)


@pytest.mark.parametrize(("env", "extra"), [("Drawn", "eval.video=true"), ("GlobalNoise", "eval.sample=true")])
def test_evaluation_and_video_leave_training_untouched(algo, env, extra):
    watched = train(env, f"algo={algo}", "eval.every=64", extra)
    assert_same_training(watched, train(env, f"algo={algo}", "eval.episodes=0"))
    assert all("eval/return" in row for row in metrics(watched))


def test_one_seed_gives_one_run_and_another_seed_another(algo):
    first, again, other = (train("Drift", f"algo={algo}", f"seed={seed}") for seed in (1, 1, 2))
    assert_same_training(first, again)
    assert untimed(metrics(first)) == untimed(metrics(again))
    assert not identical(checkpoint(first)["policy"], checkpoint(other)["policy"])


def test_the_export_acts_like_the_loaded_agent_even_when_saturated(algo, cli):
    run = train("Pendulum-v1", f"algo={algo}", "algo.lr=0.05", "steps=512")
    assert cli("export", run, "out=policy.onnx").status == 0
    observations = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32) * 8
    session, agent = onnxruntime.InferenceSession(Path("policy.onnx")), rlrun.load(run)
    expected = np.array([agent.act(observation) for observation in observations])
    assert (np.abs(expected) == 2).any() and (np.abs(expected) < 2).any()
    assert session.run(None, {"observation": observations})[0] == pytest.approx(expected, abs=4e-5)
