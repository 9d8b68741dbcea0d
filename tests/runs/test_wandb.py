import socket
from pathlib import Path

import pytest
import wandb
import yaml
from click.testing import CliRunner
from helpers import metrics, small, summary, train, wandb_records
from wandb.cli.cli import cli as wandb_cli

SECRET = "0123456789abcdef" * 2 + "01234567"


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    yield
    wandb.teardown()


def of_kind(records, kind):
    return [record[kind] for record in records if kind in record]


@pytest.mark.full
def test_an_offline_file_holds_the_settings_the_curve_the_summary_and_the_media():
    run = train("Drawn", "algo.lr=3e-4", "wandb.tags=[a,b]", "eval.video=true", "wandb.save_policy=true")
    records = wandb_records(run)
    header = of_kind(records, "run")[0]
    config = header["config"]["update"]
    assert (config["algo"]["lr"], config["steps"], config["env"]["num_envs"]) == (3e-4, 256, 4)
    assert (header["project"], header["tags"]) == ("rlrun", ["a", "b"])

    rows = [each["item"] for each in of_kind(records, "history")]
    curve = [(row["step"], row["train/return"]) for row in rows if "train/return" in row]
    assert curve == [(row["step"], row["train/return"]) for row in metrics(run)]
    assert any(each.get("glob_name") == "*" and each["step_metric"] == "step" for each in of_kind(records, "metric"))
    final = dict(item for each in of_kind(records, "summary") for item in each["update"].items())
    assert final["eval_return"] == summary(run)["eval_return"]
    assert rows[-1]["eval/video._type"] == "video-file" and list(run.glob("wandb/*/files/media/videos/**/*.mp4"))
    assert of_kind(records, "artifact")[0]["type"] == "model"


@pytest.mark.full
def test_a_resume_continues_the_same_run_and_drops_nothing(cli):
    run = train("Drift", "checkpoint.every_seconds=0")
    max(run.glob("checkpoints/step-*")).unlink()
    assert cli("resume", run, "steps=320").status == 0
    records = wandb_records(run)
    assert {each["run_id"] for each in of_kind(records, "run")} == {summary(run)["wandb_id"]}
    assert sorted(each["item"]["step"] for each in of_kind(records, "history")) == [
        64,
        128,
        192,
        256,
        256,
        320,
    ]
    assert [row["step"] for row in metrics(run)] == [64, 128, 192, 256, 320]


@pytest.mark.full
@pytest.mark.full
def test_a_sweep_has_a_run_for_each_job_and_a_group_for_each_setting(cli):
    outcome = cli("-m", *small("FailsOnce"), "algo.lr=0.01,0.02", "seed=1,2", "out=sweep")
    assert outcome.status == 1
    runs = {}
    for folder in Path("sweep").glob("algo*"):
        records = wandb_records(folder)
        header, (ending,) = of_kind(records, "run")[0], of_kind(records, "exit")
        runs[header["display_name"]] = header["run_group"], ending.get("exit_code", 0)
    assert sorted(runs) == [f"algo.lr={lr} seed={seed}" for lr in (0.01, 0.02) for seed in (1, 2)]
    groups, exit_codes = zip(*(runs[name] for name in sorted(runs)), strict=True)
    assert groups[0] == groups[1] != groups[2] == groups[3] and exit_codes == (1, 0, 0, 0)


@pytest.mark.full
def test_a_sweep_agents_arguments_and_run_id_are_taken(monkeypatch):
    values = {"algo.lr": 1e-05, "algo.net.hidden": [8, 8], "algo.amsgrad": True, "algo.target_kl": None}
    Path("chosen.yaml").write_text(yaml.safe_dump({key: {"value": value} for key, value in values.items()}))
    agent = {"WANDB_SWEEP_ID": "sweep1", "WANDB_RUN_ID": "run1", "WANDB_SWEEP_PARAM_PATH": "chosen.yaml"}
    for name, value in agent.items():
        monkeypatch.setenv(name, value)
    run = train("Cue", *(f"{key}={value}" for key, value in values.items()))  # as ${args_no_hyphens} spells them
    header = of_kind(wandb_records(run), "run")[0]
    assert (header["run_id"], header["sweep_id"], summary(run)["wandb_id"]) == ("run1", "sweep1", "run1")
    assert header["config"]["update"]["algo"]["net"]["hidden"] == [8, 8]


def test_without_a_login_auto_records_offline_and_prints_the_sync_command(cli, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    outcome = cli(*small("Cue", "out=run"))
    assert "wandb sync run/wandb/offline-run-*" in outcome.err and outcome.is_clean
    assert list(Path("run/wandb").glob("offline-run-*/*.wandb"))


def test_without_a_server_the_rows_are_recorded_offline_and_no_secret_is_written(cli, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # reserved, and never listening
        variables = {
            "WANDB_MODE": "",
            "WANDB_BASE_URL": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "WANDB_API_KEY": SECRET,
            "WANDB_INIT_TIMEOUT": "1",
            "SIMULATOR": SECRET[::-1],
        }
        fault = ["env.kwargs.api_key=${oc.env:SIMULATOR}", "env.kwargs.fault=raise", "env.kwargs.fault_at=60"]
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        outcome = cli(*small("Drift", "out=run", *fault))
        wandb.teardown()
    assert "recorded offline" in outcome.err
    (offline_file,) = Path("run/wandb").glob("offline-run-*/*.wandb")
    assert offline_file.name == f"run-{summary('run')['wandb_id']}.wandb"
    recorded = [each["item"]["step"] for each in of_kind(wandb_records("run"), "history")]
    assert recorded == [row["step"] for row in metrics("run")] == [64, 128, 192]
    assert summary("run")["error"] == "at step 236: ZeroDivisionError: the simulator broke ***"
    for path in Path("run").rglob("*"):
        if path.is_file():
            assert SECRET.encode() not in path.read_bytes() and SECRET[::-1].encode() not in path.read_bytes(), path


def test_a_client_that_fails_midway_does_not_stop_training(cli, monkeypatch):
    monkeypatch.setattr(wandb.Run, "log", lambda *_: 1 / 0)
    outcome = cli(*small("Cue", "out=run"))
    assert outcome.status == 0 and outcome.err.count("W&B failed") == 1 and len(metrics("run")) == 4


def test_wandb_disabled_is_obeyed(monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(Path("settings").absolute()))
    assert CliRunner().invoke(wandb_cli, ["disabled"]).exit_code == 0
    wandb.teardown()
    assert not (train("Cue") / "wandb").exists()


@pytest.mark.parametrize(
    ("argument", "variables", "words"),
    [
        ("wandb.project=team/proj", {}, "wandb.entity=team wandb.project=proj"),
        (f"wandb.tags=[{'x' * 65}]", {}, "wandb.tags: W&B refuses it"),
        ("seed=0", {"WANDB_PROJECT": "a#b"}, "WANDB_PROJECT: W&B refuses it"),
        ("seed=0", {"WANDB_RUN_ID": "a/b"}, "WANDB_RUN_ID: W&B refuses it"),
    ],
)
def test_names_that_wandb_would_refuse_are_refused_at_the_start(argument, variables, words, cli, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    outcome = cli(*small("Cue", argument))
    assert outcome.status == 2 and words in outcome.err and not Path("runs").exists()
