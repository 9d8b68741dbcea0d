"""Ways in which work is lost. Under --full, every algorithm in conf/algo runs these."""

import errno
import os
import signal
import zipfile
from pathlib import Path

import pytest
from helpers import (
    UPDATE_RULES,
    assert_same_training,
    checkpoint,
    full,
    has_reached,
    live_members,
    metrics,
    quick_on,
    skip_if_refused,
    small,
    started,
    summary,
    train,
    untimed,
    wait_until,
)


@quick_on(*UPDATE_RULES, "ppo_lstm", "a3c", "ppo_gnn")
def test_a_run_in_two_halves_equals_one_left_alone(algo, cli, shared_run):
    assert_halves_equal_the_whole(algo, "Drift", cli, shared_run)


@quick_on("ppo", "dqn")
@pytest.mark.parametrize("env", ["Masked", "Pendulum-v1"])
def test_a_resume_is_exact_with_masks_and_with_continuous_actions(algo, env, cli, shared_run):
    assert_halves_equal_the_whole(algo, env, cli, shared_run)


def assert_halves_equal_the_whole(algo, env, cli, shared_run, *changes):
    skip_if_refused(algo, env)
    halves = train(env, f"algo={algo}", "steps=128", "schedule_steps=256")
    assert cli("resume", halves, "steps=256", *changes).is_clean
    assert_same_training(halves, shared_run(env, f"algo={algo}"))


def test_a_box2d_env_is_put_back_where_it_was(cli, shared_run):
    # In evaluation this lander spins beyond its declared angles, which earns a warning.
    assert_halves_equal_the_whole("ppo", "LunarLander-v3", cli, shared_run, "eval.episodes=0")


@quick_on("ppo_lstm", "a3c", "dqn")
@pytest.mark.parametrize("stop_at", [16, 21])
def test_a_stop_within_a_rollout_loses_no_step(algo, stop_at, cli, shared_run):
    arguments = small("Drift", f"algo={algo}", "env.kwargs.marker=marker", f"env.kwargs.fault_at={stop_at}")
    Path("marker").touch()
    assert cli(*arguments, "out=stopped").status == 128 + signal.SIGTERM
    assert summary("stopped")["status"] == "interrupted"
    if isinstance(collector := checkpoint("stopped")["collector"], dict):  # A worker hears of the stop later.
        assert len(collector["unfinished"]) == stop_at % 16
    assert cli(*arguments, "out=stopped").status == 0
    whole = shared_run("Drift", f"algo={algo}")
    assert_same_training("stopped", whole)
    assert untimed(metrics("stopped")) == untimed(metrics(whole))


@pytest.mark.full
def test_a_resume_keeps_the_fraction_of_an_update_that_is_due_and_the_pace_of_evaluation(cli):
    pace = "algo=dqn", "algo.updates_per_step=0.03", "steps=1280", "eval.episodes=1"
    arguments = small("Drift", *pace, "env.time_limit=12", "env.kwargs.marker=marker", "env.kwargs.fault_at=192")
    Path("marker").touch()
    assert cli(*arguments, "out=stopped").status == 128 + signal.SIGTERM
    assert cli(*arguments, "out=stopped").status == cli(*arguments, "out=whole").status == 0
    assert_same_training("stopped", "whole")
    assert untimed(metrics("stopped")) == untimed(metrics("whole"))
    assert any("eval/return" in row for row in metrics("whole")[:8])


KILL, PREEMPTION, CTRL_C = (signal.SIGKILL, -9), (signal.SIGUSR1, 138), (signal.SIGINT, 130)


@pytest.mark.parametrize(  # Each ending takes three processes; these algorithms have the most to restore.
    ("algo", "steps", "endings"),
    [("dqn", 1024, [KILL]), *(full(algo, 2560, [KILL, PREEMPTION, CTRL_C]) for algo in ("ppo_lstm", "dqn"))],
)
def test_kills_and_signals_then_the_same_command_end_as_a_run_left_alone(algo, steps, endings, cli):
    arguments = small(
        "Drift", f"algo={algo}", f"steps={steps}", "env.kwargs.delay=0.002", "checkpoint.every_seconds=0.3"
    )
    assert cli(*arguments, "env.kwargs.delay=0", "out=whole").status == 0
    step = 0
    for number, status in endings:
        with started(*arguments, "env.workers=2", "out=run") as process:
            wait_until(lambda step=step: has_reached("run", step + 128))
            (os.kill if number == signal.SIGKILL else os.killpg)(process.pid, number)  # Ctrl-C reaches the group.
            assert process.wait(30) == status, process.log.read_text()
            wait_until(lambda: not live_members(process), 10)
        step = summary("run")["step"]
    assert cli("resume", "run", "env.workers=0").status == 0
    assert_same_training("run", "whole")
    assert untimed(metrics("run")) == untimed(metrics("whole"))


@quick_on("ppo", "dqn")
def test_a_full_disk_loses_no_earlier_checkpoint(algo, cli, monkeypatch, shared_run):
    arguments, fsync = small("Drift", f"algo={algo}", "checkpoint.every_seconds=0"), os.fsync

    def fill_up(descriptor):
        if Path("run/checkpoints/step-000000000128.pt").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up)
        outcome = cli(*arguments, "out=run")
    assert outcome.status == 1 and "No space left on device" in outcome.err and not outcome.has_traceback
    assert checkpoint("run")["step"] == 128
    assert cli("resume", "run").status == 0
    assert_same_training("run", shared_run("Drift", f"algo={algo}"))


@quick_on("ppo", "dqn")
def test_a_damaged_checkpoint_falls_back_and_each_step_is_logged_once(algo, cli, shared_run):
    arguments = small("Drift", f"algo={algo}", "checkpoint.every_seconds=0", "steps=256")
    Path("marker").touch()
    cli(*arguments, "env.kwargs.marker=marker", "env.kwargs.fault_at=48", "out=run")
    newest = max(Path("run/checkpoints").glob("step-*"))
    damaged = bytearray(newest.read_bytes())
    with zipfile.ZipFile(newest) as archive:  # The padding between its parts means nothing.
        part = max((archive.read(name) for name in archive.namelist() if "/data/" in name), key=len)
    damaged[damaged.index(part) + len(part) // 2] ^= 1
    newest.write_bytes(damaged)
    outcome = cli("resume", "run")
    assert f"warning: {newest} is damaged" in outcome.err and "Resuming at step 128" in outcome.err
    assert [row["step"] for row in metrics("run")] == [64, 128, 192, 256]
    assert_same_training("run", shared_run("Drift", f"algo={algo}"))


@quick_on("ppo", "sac")
def test_a_resumes_overrides_are_applied_or_refused(algo, cli):
    run = train("Drift", f"algo={algo}", "algo.anneal_lr_to=1")
    assert cli("resume", run, "steps=320", "algo.lr=0.125").status == 0
    assert cli("resume", run, "steps=384").status == 0
    assert [row["train/lr"] for row in metrics(run)[-2:]] == [0.125, 0.125]
    for override in ("seed=5", "env.num_envs=2", "algo.rollout_steps=8", "env.kwargs.delay=1", "env=CartPole-v1"):
        outcome = cli("resume", run, "steps=512", override)
        assert outcome.status == 2 and "can't change in a resumed run" in outcome.err
    assert summary(run)["step"] == 384
