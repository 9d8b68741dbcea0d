import io

from helpers import metrics, small, summary
from rich.console import Console

from rlrun.training import progress


def test_an_episode_that_reports_no_success_has_failed(cli):
    settings = ["env.num_envs=1", "eval.episodes=8", "eval.every=0", "eval.metric=seconds_to_goal", "out=run"]
    outcome = cli(*small("judged_envs:Boasting-v0", *settings))
    assert summary("run")["eval_success_rate"] == metrics("run")[-1]["train/is_success"] == 0.25
    assert "success rate 25%, seconds_to_goal 2." in outcome.err
    assert "leaves out 6 of 8 episodes, which lack seconds_to_goal" in outcome.err


def test_a_metric_that_the_env_never_reports_is_an_error_that_a_resume_mends(cli):
    outcome = cli(*small("Tens", "eval.metric=is_sucess", "eval.every=0", "out=run"))
    assert outcome.status == 2 and "Did you mean is_success?" in outcome.err
    assert cli("resume", "run", "eval.metric=is_success").status == 0
    assert (summary("run")["step"], summary("run")["eval_score"]) == (256, 1)


def test_a_policy_that_never_causes_an_event_scores_zero(cli):
    rule = ["algo=scripted", "algo.policy=judged_envs:never_crash", "env=judged_envs:Crashing-v0", "eval.episodes=2"]
    assert cli(*rule, "eval.metric=sum/crash", "out=run").status == 0
    assert summary("run")["eval_score"] == 0
    assert "no episode ended with that number" in cli(*rule, "eval.metric=sum/crush").err


def test_the_live_display_shows_the_success_rate_and_the_metric(monkeypatch):
    screen = io.StringIO()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "console", Console(file=screen, force_terminal=True, width=120))
    monkeypatch.setattr("rlrun.runs.console.console", progress.console)
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_FRAMES", 0)
    live = progress.Display("run", 100, "cost", may_be_live=True)
    for step in (1, 2):
        live.show(step, 1.0, [{"return": 1, "cost": 3, "is_success": 1}, {"return": 2}], {"eval/is_success": 0.75})
    live.close()
    assert "50%  (eval 75%)" in screen.getvalue() and "3  (eval -)" in screen.getvalue()
