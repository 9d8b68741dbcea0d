import json
import sys

import imageio_ffmpeg
import numpy as np
import onnxruntime
import pytest
from helpers import full, metrics, summary, train

import rlrun
from rlrun.results import export


def test_eval_repeats_the_final_evaluation_and_takes_other_seeds_and_checkpoints(cli):
    run = train("Drift", "eval.every=64", "eval.episodes=5", "checkpoint.keep_every=128")

    def evaluate(*arguments):
        return json.loads(cli("eval", run, "episodes=5", "--json", *arguments).out)

    result = evaluate()
    assert result["eval_return"] == summary(run)["eval_return"] == pytest.approx(np.mean(result["returns"]))
    assert result["eval_return_std"] == pytest.approx(np.std(result["returns"])) and result["eval_episodes"] == 5
    assert evaluate("seed=9")["returns"] != result["returns"]
    assert evaluate("eval.sample=true")["returns"] == evaluate("eval.sample=true")["returns"] != result["returns"]
    assert evaluate("checkpoint=best")["step"] == summary(run)["best"]["step"]
    assert evaluate("checkpoint=128")["step"] == 128
    for refused, message in {
        "checkpoint=100": "choose from last, best, 128, 256",
        "checkpoint=bets": "best",
        "episodes=0": "episodes",
        "algo.lr=1": "unknown key 'algo",
        "env=CartPole-v1": "can't act in this env",
        "video=true": "rgb_array",
    }.items():
        outcome = cli("eval", run, refused)
        assert outcome.status == 2 and message in outcome.err, outcome.err


def test_eval_on_a_changed_env(cli):
    assert json.loads(cli("eval", train("Constant"), "env.kwargs.length=7", "--json").out)["returns"] == [7] * 20


def test_nothing_that_an_env_prints_reaches_the_json(cli):
    outcome = cli("eval", train("Constant"), "env.wrappers=awkward.noisy", "episodes=1", "--json")
    assert json.loads(outcome.out)["eval_episodes"] == 1
    assert all(f"from {source}" in outcome.err for source in ("Python", "C", "a subprocess"))


@pytest.mark.full
def test_automatic_evaluation_stays_within_its_share_of_the_steps():
    rows = metrics(train("Constant", "steps=3200", "algo.epochs=1"))
    periodic = sum("eval/return" in row for row in rows[:-1])
    assert periodic > 5 and periodic * 2 * 5 <= 0.04 * 3200


def test_a_video_shows_each_step_of_the_first_episode(cli):
    result = json.loads(cli("eval", train("Drawn"), "episodes=1", "video=true", "--json").out)
    assert imageio_ffmpeg.count_frames_and_secs(result["video"])[0] == result["metrics"]["eval/length"]


def test_a_window_shows_the_episodes_that_are_scored(cli, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    run, frames = train("CartPole-v1", "env.time_limit=12"), []
    monkeypatch.setattr("pygame.display.flip", lambda: frames.append(1))
    result = json.loads(cli("eval", run, "episodes=2", "render=true", "--json").out)
    assert result["eval_return"] == summary(run)["eval_return"] and len(frames) > sum(result["returns"])


@pytest.mark.full
@pytest.mark.parametrize("env", ["Nested", "Masked", full("Dials")])
def test_an_export_takes_raw_observations_in_batches_of_any_size(env, cli, quick_export):
    run = train(env)
    assert cli("export", run).status == 0
    agent, session = rlrun.load(run), onnxruntime.InferenceSession(run / "policy.onnx")
    samples = [agent.make_env().reset(seed=seed) for seed in range(7)]

    def column(each):
        values = []
        for observation, info in samples:
            value = {"observation": observation, **info}
            for key in each.name.split("."):
                value = value[int(key) if key.isdigit() else key]
            values.append(value)
        return np.array(values, each.type[7:-1].replace("float", "float32"))

    assert session.get_inputs()[0].name.startswith("observation")
    actions = session.run(None, {each.name: column(each) for each in session.get_inputs()})[0]
    assert np.array_equal(actions, [agent.act(*sample) for sample in samples])


@pytest.mark.full
@pytest.mark.parametrize(
    ("algo", "env", "bias", "message"),
    [
        ("ppo", "Pendulum-v1", "policy_output", "where the policy gives"),
        ("ppo_lstm", "Constant", "memory", "next state is not the policy's"),
    ],
)
def test_an_export_that_differs_from_the_policy_is_not_written(
    algo, env, bias, message, cli, monkeypatch, quick_export
):
    convert = export._convert

    def convert_then_change_the_policy(graph, *rest):
        model = convert(graph, *rest)
        next(each for name, each in graph.policy.named_parameters() if bias in name and "bias" in name).data += 1e-3
        return model

    monkeypatch.setattr(export, "_convert", convert_then_change_the_policy)
    run = train(env, f"algo={algo}", "eval.episodes=0")
    outcome = cli("export", run)
    assert outcome.status == 1 and message in outcome.err and not (run / "policy.onnx").exists()


def test_a_missing_extra_gives_the_install_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    outcome = cli("export", "anything")
    assert outcome.status == 2 and 'pip install "rlrun[onnx]"' in outcome.err
