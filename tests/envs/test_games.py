"""Envs with several agents: what is trained on, what is learned, and how it is scored."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from game_envs import Nim, Signal
from helpers import ROOT, assert_same_training, collect, full, settings_for, small, spaces_for, summary

import rlrun
from rlrun.algos.contract import make_policy
from rlrun.errors import UsageError
from rlrun.experience.collector import make_collector


def game(name, *overrides):
    """The arguments of a very short run. The algorithm's are those for a plain env."""
    arguments = small("Cue", f"env={name if ':' in name else f'game_envs:{name}'}", "env.probe=false", *overrides)
    return [each for each in arguments if "adapters." not in each]


def transitions(name, *overrides, steps=4, rollouts=4):
    """Each distinct (agent, observation, reward, next observation, end) that would be trained on."""
    settings, spaces = settings_for("Cue", *game(name, *overrides)), spaces_for("Cue", *game(name, *overrides))
    collector = make_collector(settings, spaces, make_policy(settings.algo, spaces), range(1), 1)
    collector.start()
    found = set()
    for segment in (collect(collector, steps) for _ in range(rollouts)):
        seen, following = segment.observation, segment.next_observation()
        assert torch.equal(seen["observation.agent_index"], following["observation.agent_index"])
        columns = seen["observation.agent_index"], seen["observation.own"], segment.reward, following["observation.own"]
        rows = zip(
            *(each.flatten().tolist() for each in (*columns, segment.terminated, segment.truncated)), strict=True
        )
        found |= {(spaces.roster.seats[seat].name, *rest, "end" * end + "cut" * cut) for seat, *rest, end, cut in rows}
    return found


def test_a_turn_based_transition_runs_to_the_movers_next_turn_with_the_rewards_in_between():
    assert transitions("Script") == {
        ("a", 0, 1 + 2, 2, ""),
        ("a", 2, 4, 3, ""),
        ("a", 3, 8 + 16, 5, "end"),
        ("b", 1, 20 + 40 + 80, 4, ""),
        ("b", 4, 160, 5, "end"),
    }


def test_a_time_limit_cuts_the_transition_of_a_player_who_is_not_on_turn_too():
    found = transitions("Script", "env.time_limit=3")
    assert found == {("a", 0, 1 + 2, 2, ""), ("a", 2, 4, 3, "cut"), ("b", 1, 20 + 40, 3, "cut")}


@pytest.mark.parametrize("length", [6, 50])
def test_all_steps_of_present_agents_are_trained_on_and_none_of_absent_ones(length):
    shifts = {"early": range(2), "late": range(3, 5), "steady": range(length)}
    expected = {(name, t, t, t + 1, "end" * (t == shift[-1])) for name, shift in shifts.items() for t in shift}
    assert transitions("Shifts", f"env.kwargs.length={length}", steps=8, rollouts=2 + length // 6) == expected


def test_a_team_reports_its_mean_return_and_each_agents():
    scores = summary(rlrun.train(game("Shifts", "algo=random")))["eval_metrics"]
    assert scores == {"return": 23 / 3, "length": 6, "return/early": 1, "return/late": 7, "return/steady": 15}


def test_a_parallel_games_step_counts_once_towards_the_evaluations_limit():
    result = summary(rlrun.train(game("Shifts", "algo=random", "eval.max_steps=4")))
    assert (result["eval_metrics"]["length"], result["eval_episodes_cut"]) == (4, 2)


@pytest.mark.parametrize(
    ("name", "opponent"),
    [
        *[("Nim", "random"), ("make_nim", "random"), ("Recall", None), ("Signal", None)],
        *[full("pettingzoo:classic/rps-v2", "random"), full("pettingzoo:simple_spread", None)],
    ],
)
def test_a_contest_is_played_against_random_with_sampled_actions_and_a_team_together(name, opponent):
    settings = settings_for("Cue", *game(name, "env.probe=true")).eval
    assert (settings.opponent, settings.sample) == (opponent, bool(opponent))


@pytest.mark.parametrize("opponent", [full("perfect"), "by_name"])
def test_the_policy_plays_its_opponent_from_every_seat(opponent):
    rules = "algo=scripted", "algo.policy=game_envs:perfect", f"eval.opponent=game_envs:{opponent}"
    scores = summary(rlrun.train(game("Nim", *rules)))["eval_metrics"]
    assert (scores["return/a"], scores["return/b"]) == (1, -1)  # The first player can always win.
    assert (scores["win_rate"], scores["draw_rate"], scores["loss_rate"]) == (0.5, 0, 0.5)


def test_self_play_learns_nim_and_compare_ranks_runs_by_their_games_against_another(cli):
    learning = "steps=3000", "env.num_envs=8", "eval.every=0"
    agent = rlrun.load(rlrun.train(game("Nim", *learning, "out=runs/learned")))
    for stones, name in ((7, "a"), (5, "b"), (4, "a"), (2, "b")):
        assert agent.act({"observation": stones, "action_mask": np.int8([1, 1])}, name=name) == stones % 3
    rlrun.train(game("Nim", "algo=random", "out=runs/chance"))
    against = "eval.opponent=runs/learned", "eval.sample=false", "episodes=8"
    assert cli("eval", "runs", *against, "name=duel").is_clean
    first, second = json.loads(cli("compare", "runs", "on=duel", "--json").out)["groups"]
    assert (first["runs"], first["mean"]) == (["runs/learned"], 0) and second["mean"] < 0


@pytest.mark.parametrize(
    ("algo", "actions"),
    [("ppo", "discrete"), *(full(*each) for each in [("a2c", "discrete"), ("dqn", "discrete"), ("ppo", "mixed")])]
    + [full(algo, "continuous") for algo in ("ppo", "td3", "sac")],
)
def test_agents_whose_spaces_differ_learn_to_signal(algo, actions):
    off_policy = ["algo.updates_per_step=0.25", "algo.replay_size=1000", "algo.learning_starts=500", "steps=4000"]
    pace = {"ppo": ["steps=2500"], "a2c": ["algo.rollout_steps=2", "steps=5000"]}.get(algo, off_policy)
    learning = f"algo={algo}", f"env.kwargs.actions={actions}", "algo.lr=5e-3", "eval.every=0", "eval.episodes=20"
    run = rlrun.train(game("Signal", *learning, *pace))
    assert summary(run)["eval_return"] > 0.9
    agent = rlrun.load(run)  # which has no state()
    env = agent.make_env()
    for _ in range(6):
        observations, _ = env.reset()
        while env.agents:
            observations, rewards, *_ = env.step(
                {name: agent.act(observations[name], name=name) for name in env.agents}
            )
        assert min(rewards["speaker"], rewards["listener"]) > 0.7


def test_only_the_critic_reads_the_state():
    assert [part.name for part in spaces_for("Cue", *game("Signal")).privileged] == ["observation.env_state"]
    assert spaces_for("Cue", *game("Signal", "env.privileged=[]")).privileged
    assert "env_state" not in str(spaces_for("Cue", *game("Signal", "env.ignore=[env_state]")).parts)


@pytest.mark.full
def test_each_agent_has_a_memory_of_its_own_in_training_evaluation_and_use():
    run = rlrun.train(
        game("Recall", "env.probe=true", "algo=ppo_lstm", "steps=6000", "algo.lr=5e-3", "eval.episodes=20")
    )
    assert summary(run)["eval_return"] == 1
    agent = rlrun.load(run)
    for cues in ((0, 1), (1, 0), (1, 1)):
        agent.reset()
        moves = [agent.act(seen, name=name) for seen, name in zip((*cues, 2, 2), "abab", strict=True)]
        assert tuple(moves[2:]) == cues


@pytest.mark.parametrize(
    "arguments",
    [
        ("Nim", "algo=ppo_lstm"),
        *(full(each) for each in [("Shifts", "algo=dqn"), ("Signal",), ("Shifts", "env.workers=2")]),
        *(full((f"pettingzoo:{name}",)) for name in ("tictactoe", "simple_speaker_listener")),
    ],
    ids=" ".join,
)
def test_a_resumed_game_ends_as_an_uninterrupted_one(arguments, cli):
    whole = rlrun.train(game(*arguments, "steps=600", "algo.rollout_steps=5", "env.workers=0"))
    halves = rlrun.train(game(*arguments, "steps=300", "algo.rollout_steps=5", "schedule_steps=600"))
    assert cli("resume", halves, "steps=600").is_clean
    assert_same_training(whole, halves)


@pytest.mark.full
def test_subprocesses_give_the_same_games_against_a_run():
    rival = rlrun.train(game("Nim", "out=rival"))
    scores = [
        summary(rlrun.train(game("Nim", f"eval.opponent={rival}", "eval.episodes=30", f"env.workers={workers}")))
        for workers in (0, 2)
    ]
    assert scores[0]["eval_metrics"] == scores[1]["eval_metrics"] and 0 < scores[0]["eval_metrics"]["win_rate"] < 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Nim", "collector=ray"], "collector=ray doesn't work with several agents"),
        (["Nim", "algo.workers=2"], "Add algo.workers=0"),
        (["Nim", "env.frame_stack=2"], "env.frame_stack doesn't work with several agents"),
        (["Signal", "env.action_masks=false"], "masks keep each to its own"),
        (["Nim", "stop_at_return=1"], "says nothing in self-play"),
        (["Nim", "eval.opponent=nowhere"], "should be random, a run's folder, or my_module:rule"),
        (["tiny_envs:Cue-v0", "eval.opponent=random"], "needs a PettingZoo env"),
        (["pettingzoo:classic/conect_four-v3"], "classic/connect_four-v3"),
        full(["Nim", "algo=dreamer"], "dreamer doesn't work with several agents"),
    ],
)
def test_what_cannot_work_is_refused_before_a_folder_is_made(arguments, message, cli):
    outcome = cli(*game(*arguments))
    assert outcome.status == 2 and message in " ".join(outcome.err.split()) and not Path("runs").exists()


@pytest.mark.full
def test_a_strangers_opponent_is_code_that_needs_trust(cli):
    run = rlrun.train(game("Nim", "algo=random"))
    Path("theirs.py").write_text("open('imported', 'w').close()\ndef rule(observation): return 1")
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("opponent: random", "opponent: theirs:rule"))
    assert "eval.opponent=theirs:rule" in cli("eval", run).err and not Path("imported").exists()
    assert cli("eval", run, "trust=true", "episodes=2").status == 0 and Path("imported").exists()


@pytest.mark.full
@pytest.mark.parametrize("kind", [Nim, Signal])
def test_an_exported_policy_plays_each_agent_as_the_loaded_one_does(kind, cli, quick_export):
    import onnxruntime

    run = rlrun.train(game(kind.__name__))
    assert cli("export", run).status == 0
    agent, session = rlrun.load(run), onnxruntime.InferenceSession(run / "policy.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["agents"]) == kind().possible_agents
    if kind is Nim:
        name, seen = "b", {"observation": 5, "action_mask": np.int8([1, 1])}
        feed = {"observation.observation": np.int64([5]), "observation.action_mask": np.float32([[1, 1]])}
    else:
        name, seen = "listener", {"heard": np.float32([1]), "time": 1}
        feed = {"observation.listener.heard": np.float32([[1]]), "observation.listener.time": np.int64([1])}
        feed |= {"observation.speaker": np.int64([1]), "action_mask": np.ones((1, 3), bool)}
    action, probabilities = session.run(None, feed | {"observation.agent_index": np.int64([1])})
    assert action == agent.act(seen, name=name)
    _, counts = np.unique(agent.act([seen] * 2000, sample=True, name=name), return_counts=True)
    assert probabilities[0] == pytest.approx(counts / 2000, abs=0.05)


@pytest.mark.full
def test_a_registered_game_is_checked_swept_and_filmed(cli):
    env = "env=pettingzoo:classic/tictactoe-v3"
    assert cli("check", env, "eval.episodes=2").is_clean
    sweep = rlrun.train(["-m", env, "seed=1,2", "steps=1", "env.num_envs=2", "eval.episodes=2"])
    assert cli("eval", sweep / "seed=1", f"eval.opponent={sweep}/seed=2", "episodes=2", "video=true").is_clean
    (video,) = (sweep / "seed=1/videos").iterdir()
    assert video.stat().st_size > 1000


@pytest.mark.full
def test_self_play_on_the_example_game_is_hard_to_exploit(monkeypatch):
    monkeypatch.syspath_prepend(shutil.copytree(ROOT / "examples", "mine"))
    import kuhn

    uniform = {(card, bids): 0.5 for card in range(3) for bids in kuhn.TURNS}
    assert kuhn.exploitability(uniform) == pytest.approx(11 / 24)
    agent = rlrun.load(rlrun.train(["env=kuhn:KuhnPoker", "steps=1.5e5", "eval.episodes=0"]))
    assert kuhn.exploitability(kuhn.betting_odds(agent, 1000)) < 0.15


@pytest.mark.full
def test_a_function_from_python_may_make_the_game():
    run = rlrun.train(["steps=1", "env.num_envs=2", "eval.episodes=2"], env=lambda: Nim(stones=1))
    assert summary(run)["eval_metrics"]["win_rate"] == 0.5
    with pytest.raises(UsageError, match="should be the agent that acts: a, b"):
        rlrun.load(run).act({"observation": 1, "action_mask": [1, 0]})


@pytest.mark.full
def test_the_example_opponent_wins_or_blocks_and_the_exhaustive_test_counts_lost_games(monkeypatch):
    monkeypatch.syspath_prepend(shutil.copytree(ROOT / "examples", "mine"))
    import board_games

    board = np.zeros((6, 7, 2), np.int8)
    board[5, :3, 1] = 1
    assert board_games.blocker({"observation": board}) == 3
    board[3:, 6, 0] = 1
    assert board_games.blocker({"observation": board}) == board_games.searcher({"observation": board}) == 6

    first_free = SimpleNamespace(act=lambda observation, name: observation["action_mask"].argmax())
    board = np.int8([[[1, 0], [0, 1], [1, 0]], [[0, 0], [0, 1], [1, 0]], [[0, 1], [0, 0], [0, 1]]])
    assert board_games.lost_games(first_free, "player_2", board, is_on_turn=True) == 1
