"""Ways in which reported numbers go wrong. Under --full, every algorithm in conf/algo runs these."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from adapters import if_it_has, reads_graphs
from helpers import (
    assert_same_training,
    checkpoint,
    identical,
    learn,
    metrics,
    quick_on,
    summary,
    train,
    untimed,
)

import rlrun
from rlrun.agent import SavedPolicy
from rlrun.runs.checkpoints import write


@quick_on("ppo", "a3c", "dqn")
def test_logged_returns_are_raw(algo):
    switches = if_it_has(algo, clip_rewards=True, normalize_rewards=True)
    rows = metrics(train("Tens", f"algo={algo}", "eval.every=64", *switches))
    for phase in ("train", "eval"):
        assert {(row[f"{phase}/return"], row[f"{phase}/length"], row[f"{phase}/is_success"]) for row in rows} == {
            (30, 3, 1)
        }


@pytest.mark.full
@quick_on("ppo", "sac")
def test_offset_observations_are_understood_after_a_reload_and_evaluation_changes_no_file(algo, cli):
    run = learn(algo, "Cue", "env.kwargs.offset=1000")
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    assert json.loads(cli("eval", run, "--json").out)["eval_return"] == summary(run)["eval_return"] == 1
    assert {path: path.read_bytes() for path in run.rglob("*") if path.is_file()} == before


@pytest.mark.full
@quick_on("ppo_lstm")
@pytest.mark.parametrize(("env", "extra"), [("Drawn", "eval.video=true"), ("GlobalNoise", "eval.sample=true")])
def test_evaluation_and_video_leave_training_untouched(algo, env, extra):
    watched = train(env, f"algo={algo}", "eval.every=64", extra)
    assert_same_training(watched, train(env, f"algo={algo}", "eval.episodes=0"))
    assert all("eval/return" in row for row in metrics(watched))


@quick_on("ppo", "sac")
def test_one_seed_gives_one_run_and_another_seed_another(algo, shared_run):
    first = shared_run("Drift", f"algo={algo}")
    again, other = (train("Drift", f"algo={algo}", f"seed={seed}") for seed in (0, 1))
    assert_same_training(first, again)
    assert untimed(metrics(first)) == untimed(metrics(again))
    assert not identical(checkpoint(first)["policy"], checkpoint(other)["policy"])


@quick_on("ppo_lstm")
def test_the_export_acts_like_the_loaded_agent_even_when_saturated(algo, cli, quick_export):
    run = train("CartPole-v1" if algo == "dqn" else "Pendulum-v1", f"algo={algo}", "steps=128")
    saturate(run)
    outcome = cli("export", run, "out=policy.onnx")
    if reads_graphs(algo):
        assert outcome.status == 2 and "shapes depend on each graph's size" in outcome.err
        return
    assert outcome.status == 0, outcome.err
    session, agent = onnxruntime.InferenceSession(Path("policy.onnx")), rlrun.load(run)
    first, *states = session.get_inputs()
    observations = np.random.default_rng(0).normal(size=(200, first.shape[1])).astype(np.float32) * 8
    expected = np.array([agent.reset() or agent.act(observation) for observation in observations])
    if algo != "dqn":
        assert (np.abs(expected) > 1.999).any()
    assert len(np.unique(expected)) > 1
    feed = {"observation": observations} | {each.name: np.zeros((200, each.shape[1]), np.float32) for each in states}
    assert session.run(None, feed)[0] == pytest.approx(expected, abs=4e-5)


def saturate(run):
    """Give the run's policy weights large enough to reach the bounds of its actions."""
    saved, generator = checkpoint(run), torch.Generator().manual_seed(0)
    for name, tensor in saved["policy"].items():
        if "weight" in name:
            inputs = tensor.shape[1 if tensor.ndim == 3 else -1]  # Stacked layers are [network, input, output].
            tensor.copy_(torch.randn(tensor.shape, generator=generator) * 2.5 / inputs**0.5)
        elif "bias" in name:
            tensor.zero_()
    if "actor.tree.down.2.weight" in saved["policy"]:  # It reads messages of length 1.
        saved["policy"]["actor.tree.down.2.weight"] *= 8
    if "behaviour.actor.weights.1" in saved["policy"] and SavedPolicy(run).settings.algo.net.layer_norm:
        saved["policy"]["behaviour.actor.weights.1"] *= 4  # LayerNorm has undone the size of the earlier layers.
    write(max(run.glob("checkpoints/step-*")), saved | {"probe": None})  # Its answers were those of the old weights.
