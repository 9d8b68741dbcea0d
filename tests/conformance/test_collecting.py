"""What an algorithm is given, and how it is evaluated. One collector and one evaluator serve them all."""

import pytest
import tiny_envs
import torch
from helpers import full, metrics, settings_for, summary, train

from rlrun.algos.contract import algorithm_class

ROUTES = [("ppo", "local"), ("a3c", "local"), ("ppo", "ray")]
here_and_in_a_worker = pytest.mark.parametrize(("algo", "collector"), ROUTES)


@pytest.fixture
def segments_of(monkeypatch, rollout_workers, collector):
    """Train, and return the segments that the algorithm was given."""

    def run(algo, env, *overrides):
        algorithm, seen = algorithm_class(settings_for(env, f"algo={algo}").algo), []
        update = algorithm.update
        monkeypatch.setattr(algorithm, "update", lambda self, *args: seen.append(args[0]) or update(self, *args))
        train(env, f"algo={algo}", f"collector={collector}", *overrides)
        return seen

    return run


@here_and_in_a_worker
@pytest.mark.parametrize("env", [full("Counter"), "ReusedArray"])
@pytest.mark.parametrize("truncate", [True, False])
def test_samples_hold_what_the_env_showed_and_never_span_episodes(algo, env, truncate, segments_of):
    segments = segments_of(algo, env, f"env.kwargs.truncate={truncate}", "steps=128")
    steps = torch.arange(32)
    expected = torch.stack([steps // 3, steps % 3], 1).float()[:, None].expand(32, 4, 2)
    assert torch.equal(torch.cat([each.observation["observation"] for each in segments]), expected)
    for segment in segments:
        time = segment.observation["observation"][..., 1]
        assert (segment.reward == 1).all()
        assert torch.equal(segment.truncated if truncate else segment.terminated, time == 2)
        assert not (segment.terminated if truncate else segment.truncated).any()
        assert torch.equal(segment.episode_start, time == 0)
        last_seen = segment.observation["observation"][segment.ended]
        assert torch.equal(segment.final_observation["observation"], last_seen + torch.tensor([0, 1]))


@here_and_in_a_worker
def test_stacked_frames_survive_an_env_that_reuses_its_array(algo, segments_of):
    (segment,) = segments_of(algo, "ReusedArray", "env.frame_stack=2", "steps=64")
    assert segment.observation["observation"][:3, 0, :, 1].tolist() == [[0, 0], [0, 1], [1, 2]]


def test_evaluation_does_not_favour_short_episodes():
    run = train("Uneven", "env.num_envs=2", "eval.episodes=10", "eval.every=0")
    assert metrics(run)[-1]["eval/length"] == 50.5


@pytest.mark.full
@pytest.mark.parametrize(("algo", "collector"), ROUTES)
def test_no_episode_seed_is_shared_between_runs_or_with_evaluation(algo, collector, rollout_workers):
    tiny_envs.SeedLog.seeds.clear()
    for seed in range(10):
        train(
            "SeedLog",
            f"algo={algo}",
            f"seed={seed}",
            f"collector={collector}",
            f"algo.workers={2 * (algo == 'a3c')}",
            "env.num_envs=8",
            "steps=256",
            "eval.every=128",
        )
    seeds = [seed for seed in tiny_envs.SeedLog.seeds if seed != 0]  # 0 is the look that rlrun takes at the spaces.
    training = [seed for seed in seeds if seed % 2 == 0]  # Evaluation's are odd, and it repeats them.
    assert len(seeds) > len(training) == len(set(training)) > 300


@pytest.mark.full
def test_an_endless_episode_is_cut_and_said_to_be(cli):
    outcome = cli("env=tiny_envs:Endless-v0", "steps=1", "eval.episodes=1", "out=run")
    assert "1 of 1 evaluation episodes were cut at 10000 steps" in outcome.err
    assert (summary("run")["eval_return"], summary("run")["eval_episodes_cut"]) == (10_000, 1)
