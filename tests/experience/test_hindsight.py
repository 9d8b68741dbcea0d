from collections import Counter

import pytest
import torch
from goal_envs import CLIFF, LENGTH
from helpers import ROOT, assert_same_training, collect, full, settings_for, small, spaces_for, summary, train

from rlrun.algos.contract import algorithm_class, make_algorithm
from rlrun.envs.adapters import make_envs
from rlrun.envs.goals import ACHIEVED, DESIRED
from rlrun.experience.collector import Collector
from rlrun.nets.policy import CPU

HINDSIGHT = "algo=dqn", "algo.hindsight=true"


def filled_replay(env, *overrides):
    """With each lived step by its name, as the positions that its episode went on to, and the episode's goal."""
    torch.manual_seed(0)
    arguments = env, *HINDSIGHT, "algo.replay_size=150", *overrides
    settings, spaces = settings_for(*arguments), spaces_for(*arguments)
    policy = algorithm_class(settings.algo).make_policy(settings.algo, spaces)
    replay = make_algorithm(settings, spaces, policy, 3).buffer.replay
    collector = Collector(make_envs(settings.env, spaces, 3), spaces, policy, seed=0)
    collector.start()
    episodes = {}
    for _ in range(30):
        segment = collect(collector, 5)
        replay.add(segment, segment.reward)
        following = {name: each.flatten(0, 1).tolist() for name, each in segment.next_observation().items()}
        for (name, _), (position,), (goal,) in zip(
            following["observation.clock"], following[ACHIEVED], following[DESIRED], strict=True
        ):
            episodes.setdefault(name, (goal, []))[1].append(position)
    return replay, episodes


def drawn(replay, n_step):
    batch = replay.sample(3000, n_step, 0.5, 0, CPU)
    assert torch.equal(batch.observation[DESIRED], batch.next_observation[DESIRED])
    columns = batch.observation["observation.clock"], batch.observation[DESIRED][:, 0], batch.reward, batch.discount
    return zip(*(each.tolist() for each in (*columns, batch.next_observation["observation.clock"][:, 1])), strict=True)


@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize("env", ["Walk", "WalkThatSaysWhenItEnds", "WalkForOneGoal", "WalkThatGoesOn"])
def test_every_reward_and_ending_is_what_the_new_goal_would_have_given(env, n_step):
    replay, episodes = filled_replay(f"goal_envs:{env}-v0")
    endings = Counter()
    for (name, time), goal, reward, discount, next_time in drawn(replay, n_step):
        own_goal, ahead = episodes[name][0], episodes[name][1][int(time) :]
        assert goal in (own_goal, *ahead)
        total, weight = 0, 1
        for taken, position in enumerate(ahead[:n_step], 1):  # noqa: B007
            total, weight = total + weight * ((position == goal) - 1), weight * 0.5
            if position == CLIFF or (position == goal and env != "WalkThatGoesOn"):
                weight, endings[position == CLIFF] = 0, 1
                break
        assert (reward, discount, next_time) == (total, weight, time + taken)
    assert replay.rows.total > 3 * replay.rows.capacity and len(endings) == 1 + (env != "WalkThatGoesOn")


def test_four_goals_in_five_come_evenly_from_the_rest_of_the_episode():
    replay, _ = filled_replay("goal_envs:March-v0")
    finished = set(replay.rows.columns["observation.clock"][replay.rows.columns[ACHIEVED][:, 0] == LENGTH, 0])
    draws = [each for _ in range(5) for each in drawn(replay, 1)]
    goals = [goal for (name, time), goal, *_ in draws if time == 2 and name in finished]
    shares = {goal: count / len(goals) for goal, count in Counter(goals).items()}
    assert shares == pytest.approx(dict.fromkeys([-1, 3, 4, 5, 6], 0.2), abs=0.03)


@pytest.mark.parametrize("more", [(), full(("algo.prioritized=true",)), full(("collector=ray", "collector.lag=1"))])
def test_a_resume_is_exact(cli, more, rollout_workers):
    arguments = "goal_envs:Walk-v0", *HINDSIGHT, "algo.replay_size=100", *more
    halves = train(*arguments, "steps=128", "schedule_steps=256")
    assert cli("resume", halves, "steps=256").status == 0
    assert_same_training(halves, train(*arguments))


@pytest.mark.full
@pytest.mark.parametrize(
    "task", ["algo=dqn env=goals:BitFlipping", "algo=sac env=goals:PointReach", "algo=td3 env=goals:PointReach"]
)
def test_the_examples_are_learned_with_it_and_not_without(task, cli):
    arguments = "-cd", ROOT / "examples", *task.split(), "steps=1.5e4", "eval.every=0", "eval.episodes=50"
    assert "try algo.hindsight=true" in cli(*arguments, "out=plain").err
    assert cli(*arguments, "algo.hindsight=true", "out=run").status == 0
    assert summary("plain")["eval_success_rate"] < 0.5 < summary("run")["eval_success_rate"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["Cue"], "needs an achieved_goal and a desired_goal"),
        (["goal_envs:WalkWithoutRule-v0"], "to have compute_reward"),
        (["goal_envs:WalkThatReadsInfo-v0"], "KeyError('cost')"),
        (["goal_envs:Walk-v0", "env.frame_stack=2"], "env.frame_stack"),
        (["goal_envs:Walk-v0", "env.action_repeat=2"], "env.action_repeat"),
    ],
)
def test_what_it_cannot_relabel_is_refused_before_a_folder_is_made(cli, arguments, words, tmp_path):
    outcome = cli(*small(*arguments, *HINDSIGHT, "out=run"))
    assert outcome.status == 2 and words in outcome.err and not (tmp_path / "run").exists()


def test_a_reward_that_compute_reward_does_not_explain_is_named_once(cli):
    usual, odd = (cli(*small(f"goal_envs:{env}-v0", *HINDSIGHT)).warnings for env in ("Walk", "WalkWithBonus"))
    assert odd[:-1] == usual and "where compute_reward gives" in odd[-1]


def test_an_env_with_goals_gets_the_suggestion(cli):
    suggestion = "try algo.hindsight=true"
    assert f"{suggestion}, with dqn, td3 or sac" in cli(*small("goal_envs:Walk-v0")).err
    runs = small("goal_envs:Walk-v0", "algo=dqn"), small("goal_envs:Walk-v0", *HINDSIGHT), small("Cue")
    assert [suggestion in cli(*arguments, "steps=64").err for arguments in runs] == [True, False, False]
