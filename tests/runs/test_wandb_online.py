"""The real client, online against a stand-in on loopback."""

import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import wandb
from helpers import metrics, small, summary, train
from wandb.sdk.lib.run_stopping import RunStopChecker
from wandb_server import WandbServer

from rlrun.training.recorder import Recorder


@pytest.fixture
def server(monkeypatch):
    with WandbServer() as server:
        monkeypatch.delenv("WANDB_MODE")
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_API_KEY", "1" * 40)
        yield server
        wandb.teardown()
        server.shutdown()


def steps(rows):
    return [row["step"] for row in rows]


def run_printed_sync(text):
    """As a user would, by pasting it into a shell."""
    command = re.findall(r"wandb sync .*", text)[-1]
    subprocess.run(f"{shlex.quote(sys.executable)} -m {command}", shell=True, check=True, timeout=120)


def test_the_server_gets_the_rows_and_a_resume_goes_to_the_same_run(server, cli, monkeypatch):
    with monkeypatch.context() as first_shell:
        for name, value in {"PROJECT": "mazes", "ENTITY": "team", "NAME": "first try", "RUN_ID": "chosen"}.items():
            first_shell.setenv(f"WANDB_{name}", value)
        run = train("Tens")
        wandb.teardown()
    received = server.runs["team/mazes/chosen"]
    assert [{key: row[key] for key in ours} for row, ours in zip(received.rows, metrics(run), strict=True)] == metrics(
        run
    )
    assert (received.summary["eval_success_rate"], received.ending) == (1, {"exitcode": 0})

    assert cli("resume", run, "steps=320").status == 0
    assert list(server.runs) == ["team/mazes/chosen"] and received.fields["displayName"] == "first try"
    assert [(row["_step"], row["step"]) for row in received.rows] == list(enumerate([64, 128, 192, 256, 320]))

    assert cli("resume", run, "steps=384", "wandb.project=other").status == 0
    assert steps(server.runs["team/other/chosen"].rows) == [384]


@pytest.mark.full
def test_a_resume_stays_in_the_project_that_a_sweep_agent_chose(server, cli, monkeypatch):
    with monkeypatch.context() as agent:
        for name, value in {"PROJECT": "agents", "ENTITY": "team", "SWEEP_ID": "sweep", "RUN_ID": "trial"}.items():
            agent.setenv(f"WANDB_{name}", value)
        run = train("Cue", "wandb.project=overruled")
        wandb.teardown()
    assert cli("resume", run, "steps=320").status == 0
    assert {path: steps(each.rows) for path, each in server.runs.items()} == {"team/agents/trial": steps(metrics(run))}


@pytest.mark.full
def test_a_refused_run_is_recorded_offline_and_the_callers_own_run_survives(server, cli, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "callers")
    server.refused_project = "rlrun"
    with wandb.init(project="own", settings=wandb.Settings(console="off")) as callers:
        callers.log({"step": 1})
        outcome = cli(*small("Cue", "out=run"))
        assert wandb.run is callers
        callers.log({"step": 2})
    assert steps(server.runs["someone/own/callers"].rows) == [1, 2]
    assert "recorded offline" in outcome.err

    server.refused_project = None
    run_printed_sync(outcome.err)
    assert steps(server.runs[f"someone/rlrun/{summary('run')['wandb_id']}"].rows) == [64, 128, 192, 256]


@pytest.mark.full
def test_rows_that_were_not_uploaded_in_time_arrive_by_the_printed_command(server, cli, monkeypatch):
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "1")
    server.takes_rows = False
    outcome = cli(*small("Cue", "out=my run"))
    (received,) = server.runs.values()
    assert outcome.status == 0 and "rows may be missing" in outcome.err and not received.rows

    server.takes_rows = True
    run_printed_sync(outcome.err)
    assert steps(received.rows) == [64, 128, 192, 256]


@pytest.mark.full
def test_a_resumed_offline_run_goes_on_numbering_its_rows(server, cli):
    run = train("Cue", "wandb.mode=offline")
    run_printed_sync(cli("resume", run, "steps=320").err)
    (received,) = server.runs.values()
    assert [(row["_step"], row["step"]) for row in received.rows] == list(enumerate([64, 128, 192, 256, 320]))


@pytest.mark.parametrize(("number", "is_preempted"), [(signal.SIGTERM, True), (signal.SIGINT, False)])
def test_a_schedulers_signal_marks_the_run_as_preempted(number, is_preempted, server, cli, monkeypatch):
    monkeypatch.setattr(Recorder, "write_row", lambda *_: signal.raise_signal(number))
    monkeypatch.setenv("WANDB_MODE", "offline")  # which the setting overrules
    assert cli(*small("Cue", "wandb.mode=online")).status == 128 + number
    (received,) = server.runs.values()
    assert received.ending == {"exitcode": 128 + number} | ({"preempting": True} if is_preempted else {})


@pytest.mark.full
def test_the_stop_button_ends_only_its_own_job(server, cli, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "for-one-run")
    monkeypatch.setattr(RunStopChecker.__init__, "__kwdefaults__", {"poll_interval": 0.05})
    server.name_to_stop = "steps=20000"
    monkeypatch.setenv("WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL", "0.05")
    outcome = cli("-m", *small("Cue", "steps=20000,128", "out=sweep"))
    assert outcome.status == 1 and "steps=20000: it was stopped from W&B" in outcome.err
    assert [summary(f"sweep/steps={steps}")["status"] for steps in (20000, 128)] == ["interrupted", "finished"]
    assert [run.ending for run in server.runs.values()] == [{"exitcode": 130}, {"exitcode": 0}]


def test_a_copied_folder_gets_a_run_of_its_own_and_a_moved_one_does_not(server, cli):
    assert cli(*small("Cue", "steps=64", "out=first")).status == 0
    shutil.copytree("first", "copy")
    assert cli("resume", "copy", "steps=128").status == 0
    shutil.move("first", "moved")
    assert cli("resume", "moved", "steps=192").status == 0
    assert [steps(run.rows) for run in server.runs.values()] == [[64, 128, 192], [64, 128]]


@pytest.mark.full
def test_a_requeued_trial_goes_on_from_its_checkpoint(server, cli, monkeypatch):
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep")
    monkeypatch.setenv("WANDB_RUN_ID", "trial")
    Path("marker").touch()
    command = small("Drift", "env.kwargs.marker=marker", "env.kwargs.fault_at=20")
    assert cli(*command).status == 128 + signal.SIGTERM
    wandb.teardown()
    assert cli(*command).status == 0
    (run,), (received,) = Path("runs").iterdir(), server.runs.values()
    assert steps(received.rows) == steps(metrics(run)) == [64, 128, 192, 256]
