"""`best.pt` is chosen on validation episodes, and reported on test episodes that chose nothing."""

import json
import signal
from pathlib import Path

import pytest
import torch
from helpers import assert_same_training, metrics, small, summary, train

import rlrun
from rlrun.errors import Stopped
from rlrun.evaluation import evaluator
from rlrun.evaluation.scores import Criterion
from rlrun.evaluation.stored import read_evaluations
from rlrun.runs.checkpoints import read
from rlrun.runs.folder import RunFolder

LOTTERY = ["judged_envs:Lottery-v0", "steps=640", "eval.episodes=20", "algo.lr=1e-9", "algo.epochs=1", "out=run"]
NOTHING, SURE, LUCKY_IN_VALIDATION, LUCKY_IN_TEST = range(4)


class Dictate:
    """Makes the policy take this action at each of these steps, and `usual` at the others."""

    def __init__(self, actions, usual=NOTHING):
        self.actions, self.usual = actions, usual

    def on_update(self, run):
        (bias,) = (each for each in run.policy.parameters() if each.shape == (4,))
        bias.data.copy_(100 * torch.eye(4)[self.actions.get(run.step, self.usual)])


def lottery(*arguments, **keywords):
    return rlrun.train(small(*LOTTERY), callbacks=[Dictate(*arguments, **keywords)])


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


def test_the_test_episodes_choose_nothing():
    run = lottery({512: SURE, 640: LUCKY_IN_TEST})
    assert summary(run)["eval_return"] == 5
    assert summary(run)["best"] == {"step": 512, "score": 1, "is_clearly_better": False}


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
