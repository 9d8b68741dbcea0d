"""`best.pt` is chosen on validation episodes, and reported on test episodes that chose nothing."""

import json
import shutil
import signal
from pathlib import Path

import pytest
import torch
from helpers import ROOT, assert_same_training, full, metrics, small, summary, train

import rlrun
from rlrun.errors import Stopped
from rlrun.evaluation import evaluator
from rlrun.evaluation.scores import Criterion
from rlrun.evaluation.stored import read_evaluations
from rlrun.runs.checkpoints import read
from rlrun.runs.folder import RunFolder
from rlrun.training import launch

LOTTERY = ["judged_envs:Lottery-v0", "steps=640", "eval.episodes=20", "algo.lr=1e-9", "algo.epochs=1", "out=run"]
NOTHING, SURE, LUCKY_IN_VALIDATION, LUCKY_IN_TEST = range(4)


class Dictate:
    """Makes the policy take this action at each of these steps, and `usual` at the others."""

    def __init__(self, actions, usual, actions_in_all=4):
        self.actions, self.usual, self.count = actions, usual, actions_in_all

    def on_update(self, run):
        (bias,) = (each for each in run.policy.parameters() if each.shape == (self.count,))
        bias.data.copy_(100 * torch.eye(self.count)[self.actions.get(run.step, self.usual)])


def lottery(actions, *overrides, usual=NOTHING):
    return rlrun.train(small(*LOTTERY, *overrides), callbacks=[Dictate(actions, usual)])


def test_the_kept_policy_is_not_the_luckiest_and_the_summary_says_that_it_beats_the_last():
    run = lottery({256: LUCKY_IN_VALIDATION, 512: SURE})
    assert max(metrics(run), key=lambda row: row.get("eval/return", 0))["step"] == 256
    assert rlrun.load(run, "best").act([1.0]) == SURE
    assert summary(run)["best"] == {"step": 512, "score": 1, "is_clearly_better": True}
    assert (
        "step 512 is clearly better than the last on these episodes, with return 1" in (run / "train.log").read_text()
    )
    (stored,) = read_evaluations(RunFolder(run), "best")
    assert (stored.step, [episode["return"] for episode in stored.episodes]) == (512, [1] * 20)
    assert not list(run.glob("checkpoints/shortlisted-*"))


@pytest.mark.parametrize(("goal", "best_step", "best_score"), [full("max", 64, 4), ("min", 128, 2)])
def test_the_kept_policy_and_the_score_go_by_the_criterion(goal, best_step, best_score):
    brief = "steps=192", "eval.every=64", "eval.episodes=2"
    run = lottery({64: SURE, 128: LUCKY_IN_VALIDATION}, *brief, "eval.metric=cost", f"eval.goal={goal}")
    assert summary(run)["best"] == {"step": best_step, "score": best_score, "is_clearly_better": True}
    assert summary(run)["eval_score"] == summary(run)["eval_metrics"]["cost"] == 3


@pytest.mark.full
def test_an_extension_judges_the_kept_policy_by_its_own_criterion():
    run = lottery({}, "steps=64", "eval.episodes=2", usual=SURE)
    for steps, metric, goal, best_step in [(128, "return", "max", 64), (192, "cost", "min", 192)]:
        changes = {"steps": steps, "eval.metric": metric, "eval.goal": goal}
        launch.resume(RunFolder(run), changes, callbacks=[Dictate({}, NOTHING)])
        assert read(run / "checkpoints/best.pt")["step"] == best_step


def test_a_released_best_checkpoint_is_still_the_one_to_beat():
    run = Path(shutil.copytree(ROOT / "tests/fixtures/format-1/ppo", "run"))
    launch.resume(RunFolder(run), {"steps": 320}, callbacks=[Dictate({}, 0, actions_in_all=2)])
    assert read(run / "checkpoints/best.pt")["step"] == 256


@pytest.mark.full
def test_the_test_episodes_choose_nothing():
    run = lottery({512: SURE, 640: LUCKY_IN_TEST})
    assert summary(run)["eval_return"] == 5
    assert summary(run)["best"] == {"step": 512, "score": 1, "is_clearly_better": False}


@pytest.mark.full
def test_the_curve_of_a_policy_that_does_not_change_is_flat_to_its_end():
    rows = metrics(lottery({}, usual=LUCKY_IN_VALIDATION))
    assert {row["eval/return"] for row in rows if "eval/return" in row} == {rows[-1]["eval/return"]} == {5}
    assert rows[-1]["test/return"] == summary("run")["eval_return"] == 0
    assert read(Path("run/checkpoints/best.pt"))["step"] == 640


@pytest.mark.parametrize(
    ("goal", "leads", "is_clear"),
    [("max", [1, 2, 1, 2], True), ("min", [1, 2, 1, 2], False), ("max", [9, -3, 5, -2], False), ("max", [9], False)],
)
def test_a_lead_is_clear_only_beyond_the_luck_of_episodes(goal, leads, is_clear):
    others = [{"return": 100.0 * number} for number in range(len(leads))]
    own = [{"return": other["return"] + lead} for other, lead in zip(others, leads, strict=True)]
    assert Criterion("return", goal).is_clearly_better(own, others) == is_clear


@pytest.mark.full
def test_episodes_that_training_has_seen_end_are_not_cut(cli, monkeypatch):
    monkeypatch.setattr(evaluator, "DEFAULT_MAX_STEPS", 10)
    run = train("Constant", "env.kwargs.length=50")
    assert (summary(run)["eval_return"], summary(run)["eval_episodes_cut"]) == (50, 0)
    assert json.loads(cli("eval", run, "episodes=1", "--json").out)["returns"] == [50]


class Curriculum:
    """Follows the evaluations. With `stop_at`, a signal comes just before the one of that step."""

    def __init__(self, stop_at=None):
        self.stop_at = stop_at

    def on_update(self, run):
        if run.step == self.stop_at:
            signal.raise_signal(signal.SIGTERM)

    def on_evaluation(self, run, result):
        run.envs.call("harder", by=1)


def test_a_resume_does_the_evaluation_that_a_signal_cut_short():
    arguments = small("steered_envs:Level-v0", "eval.every=64")
    whole = rlrun.train([*arguments, "out=whole"], callbacks=[Curriculum()])
    with pytest.raises(Stopped, match="SIGTERM"):
        rlrun.train([*arguments, "out=run"], callbacks=[Curriculum(stop_at=128)])
    assert summary("run")["step"] == 128
    resumed = rlrun.train([*arguments, "out=run"], callbacks=[Curriculum()])
    assert_same_training(resumed, whole)
    assert [row["step"] for row in metrics(resumed) if "eval/return" in row] == [64, 128, 192, 256]
