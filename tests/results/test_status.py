import errno
import json
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import ROOT, metrics, small, started, summary, wait_until
from stored_runs import store

from rlrun.results.status import RunStatus, sweep_status
from rlrun.runs import heartbeat
from rlrun.runs.files import locked
from rlrun.runs.sweep_folder import Job, Sweep


@pytest.fixture
def runs(cli):
    return lambda *folders: {each["path"]: each for each in json.loads(cli("status", *folders, "--json").out)["runs"]}


def printed_commands(outcome):
    return [shlex.split(line)[1:] for line in outcome.out.splitlines() if line.startswith("  rlrun ")]


@pytest.mark.full
def test_a_live_sweep_is_told_from_a_killed_one_which_the_printed_command_continues(runs, cli):
    long = ["steps=1e9", "schedule_steps=1e9", "log_every=64", "eval.every=128"]
    with started("-m", *small("Tens", *long, "seed=1,2", "out=runs/a sweep")):
        wait_until(lambda: Path("runs/a sweep/seed=1").exists() and runs()["runs/a sweep/seed=1"]["score"])
        live, waiting = runs().values()
        assert (live["status"], waiting["status"], live["score"], live["train_score"]) == ("running", "pending", 30, 30)
        assert live["step"] >= 128 and summary("runs/a sweep/seed=1")["step"] == 0
        assert live["seconds_left"] == pytest.approx((1e9 - live["step"]) / live["steps_per_second"])
        (sweep,) = json.loads(cli("status", "--json").out)["sweeps"]
        assert sweep["seconds_left"] > 0 and not printed_commands(cli("status"))
    assert [each["status"] for each in runs().values()] == ["dead", "pending"]
    assert "Sweep runs/a sweep: dead, 2 jobs: 1 dead, 1 pending" in cli("status").out
    (command,) = printed_commands(cli("status"))
    assert cli(*command, "steps=128").status == 0
    assert [(each["status"], each["step"]) for each in runs().values()] == [("finished", 128)] * 2


@pytest.mark.parametrize(("age", "status"), [(30, "running"), (300, "dead")])
@pytest.mark.parametrize("machine", ["another", "one without locks"])
def test_where_the_lock_cannot_tell_the_heartbeat_does(machine, age, status, runs, monkeypatch):
    folder = store("a", None, 0, status="running")
    with heartbeat.beating(folder, lambda: 300):
        beat = heartbeat.last_beat(folder)._replace(time=time.time() - age, steps_per_second=10)
    (folder / heartbeat.FILE).write_text(json.dumps(beat._asdict()))
    (folder / ".lock").touch()
    if machine == "another":
        monkeypatch.setattr("socket.gethostname", lambda: "login-node")
    else:
        monkeypatch.setattr("fcntl.flock", unsupported)
    (run,) = runs().values()
    assert (run["status"], run["step"], run["seconds_left"]) == (status, 300, 10 if status == "running" else None)


def unsupported(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")


def test_the_heartbeat_goes_on_while_the_work_is_stuck(monkeypatch):
    monkeypatch.setattr(heartbeat, "SHORTEST_INTERVAL", 0.01)
    with heartbeat.beating(Path(), lambda: 7):
        first = heartbeat.last_beat(Path())
        wait_until(lambda: heartbeat.last_beat(Path()).time > first.time)
    assert heartbeat.last_beat(Path()) is None


def test_runs_of_the_first_release_show_their_results_and_whether_they_live(runs):
    shutil.copytree(ROOT / "tests/fixtures/format-1", "runs", ignore=shutil.ignore_patterns("checkpoints"))
    assert len(runs()) == 7
    for path, run in runs().items():
        assert (run["status"], run["step"], run["steps"]) == ("finished", 256, 256)
        assert (run["score"], run["train_score"]) == (
            summary(path)["eval_return"],
            metrics(path)[-1].get("train/return"),
        )
    Path("runs/ppo/summary.json").write_text(json.dumps(summary("runs/ppo") | {"status": "running"}))
    with locked(Path("runs/ppo")):
        assert runs()["runs/ppo"]["status"] == "running"
    assert (runs()["runs/ppo"]["status"], runs()["runs/ppo"]["command"]) == ("dead", "rlrun resume runs/ppo")


@pytest.mark.parametrize("file", ["summary.json", "config.yaml"])
def test_a_damaged_file_is_named_and_the_other_runs_are_shown(file, runs, cli):
    store("sound", 1, 0)
    damages = [None, b"", b"{", b"{}", b"[1]", b"\xff\x00\xfe", b'{"status": [], "step": "x", "env": {}, "algo": {}}']
    for index, content in enumerate(damages):
        path = store(f"broken{index}", 1, 0) / file
        path.unlink() if content is None else path.write_bytes(content)
    assert [each["status"] for each in runs().values()] == ["unreadable"] * len(damages) + ["finished"]
    for outcome in (cli("status"), cli("compare", "runs")):
        assert outcome.status == 0 and "runs/sound" in outcome.out
        assert all(f"runs/broken{index}/{file}" in outcome.out for index in range(len(damages)))


def test_watch_shows_a_change(cli, monkeypatch):
    store("first", 1, 0)
    events = iter([lambda: store("second\x1b", 1, 0), lambda: signal.raise_signal(signal.SIGINT)])
    monkeypatch.setattr("rlrun.cli.status.time.sleep", lambda _: next(events)())
    outcome = cli("status", "--watch")
    assert outcome.status == 130 and outcome.out.count("runs/first") == 2 and outcome.out.count(r"second\x1b") == 1


def test_status_and_compare_load_no_torch():
    store("a", 1, 0, status="running")
    store("b", 1, 0)
    calls = "assert main(['status']) == main(['compare', 'runs']) == 0"
    code = f"import sys; from rlrun.cli import main; {calls}; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_an_empty_folder_has_no_runs_and_a_missing_one_is_refused(runs, cli):
    assert runs() == {} and "There are no runs" in cli("status").out
    outcome = cli("status", "nowhere")
    assert outcome.status == 2 and "nowhere is not a folder" in outcome.err


def test_the_latest_evaluation_is_found_however_far_back_it_is(runs, monkeypatch):
    rows = [{"step": step} | ({"eval/return": step} if step in (1, 20) else {}) for step in range(1, 100)]
    (store("a", None, 0, status="interrupted") / "metrics.jsonl").write_text(
        "".join(json.dumps(row) + "\n" for row in rows) + '{"step": 100, "eval/return": 1'
    )
    for size in (7, 64, 10_000):
        monkeypatch.setattr("rlrun.runs.folder.BLOCK_BYTES", size)
        assert runs()["runs/a"]["score"] == 20


def test_a_searchs_time_left_counts_the_trials_to_come():
    search = {"options": {"n_trials": 4}, "seeds": [1, 2], "config": {"steps": 100}}
    sweep = Sweep(Path(), [Job("", f"trial=0 seed={seed}", "", {}) for seed in (1, 2)], [], [], search)
    jobs = [RunStatus(Path(), "running", 50, 100, steps_per_second=10), RunStatus(Path(), "pending", steps=100)]
    assert sweep_status(sweep, jobs).seconds_left == pytest.approx(5 + 10 + 3 * 2 * 10)
