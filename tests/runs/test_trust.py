"""Someone else's run. Its code is a stand-in that leaves a marker file when it is imported."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from helpers import TESTS, full, play, small, summary, train
from own_code import MARKING, OWN_NETWORK, as_a_new_process, edit, train_maze, write_project

import rlrun
from rlrun.config import keys


@pytest.fixture
def new_home(tmp_path_factory, monkeypatch):
    def move():
        monkeypatch.delenv("XDG_STATE_HOME", raising=False)
        monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        as_a_new_process()
        Path("imported").unlink(missing_ok=True)

    move()
    yield move
    as_a_new_process()


def plant(*folders):
    for folder in folders:
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, "payload.py").write_text(MARKING.format(marker=str(Path("imported").absolute())))


def change(file, key, value):
    """JSON is YAML too."""
    Path(file).write_text(json.dumps(keys.merge(yaml.safe_load(Path(file).read_text()), keys.nest(key, value))))


def is_refused(outcome):
    return outcome.status == 2 and "trust=true" in outcome.err and not Path("imported").exists()


@pytest.fixture
def theirs(shared_run, new_home):
    """A run that claims to have been trained with a module, which is wherever it might be found."""
    shutil.copytree(shared_run("CartPole-v1"), "theirs")
    plant(".", "theirs", "theirs/code", "elsewhere")
    Path("payload.py").write_text(f"open({str(Path('imported').absolute())!r}, 'w').close()")  # the user's own
    change("theirs/summary.json", "code_folders", [str(Path(each).absolute()) for each in ("theirs", "elsewhere", ".")])
    return Path("theirs")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("env", {"id": "os:mkdir", "kwargs": {"path": "imported"}}),
        full("env.id", "payload:CartPole-v1"),
        full("env.id", "theirs.code.payload:Env"),
        full("env", {"id": "${env.kwargs.a}:Env", "kwargs": {"a": "payload"}}),
        full("env", {"id": "gymnasium.envs.registration:make", "kwargs": {"id": "payload:CartPole-v1"}}),
        full("env.kwargs.env_id", "payload:Env"),
        full("env.wrappers", "payload.Wrapper"),
        full("env.wrappers", [{"_target_": "gymnasium.wrappers.RecordVideo", "video_folder": "../imported"}]),
        full("eval.env.wrappers", [{"_target_": "payload.Wrapper"}]),
        full("callbacks", [{"_target_": "os.mkdir", "path": "imported"}]),
        full("callbacks", [{"_target_": "rlrun.agent.SavedPolicy", "run": "theirs"}]),
        ("algo._target_", "payload.Algorithm"),
        full("algo.encoder._target_", "payload.Encoder"),
        full("algo.encoder", "payload.Encoder"),
        ("algo.policy", "payload:rule"),
    ],
)
def test_no_key_of_a_foreign_run_imports_code(theirs, key, value, cli):
    change(theirs / "config.yaml", key, value)
    for command in (["eval", theirs], ["resume", theirs, "steps=512"], ["-cp", theirs]):
        outcome = cli(*command)
        assert is_refused(outcome) or (key == "algo.policy" and "unknown key" in outcome.err), outcome.err
    with pytest.raises(ValueError, match="trust=True"):
        rlrun.load(theirs).make_env()
    assert cli("status", theirs).status == cli("compare", theirs).status == 0 and not Path("imported").exists()


@pytest.mark.full
def test_a_name_in_base_64_is_still_a_name(theirs, cli):
    config = yaml.safe_load((theirs / "config.yaml").read_text())
    (theirs / "config.yaml").write_text(yaml.dump(keys.merge(config, {"env": {"id": b"payload:CartPole-v1"}})))
    assert is_refused(cli("eval", theirs))


def test_links_in_a_foreign_run_lead_no_write_to_the_users_files(theirs, cli):
    Path("thesis.tex").write_text("mine")
    for name in ("train.log", ".lock", ".summary.json.partial"):
        (theirs / name).unlink(missing_ok=True)
        (theirs / name).symlink_to(Path("thesis.tex").absolute())
    assert cli("resume", theirs, "steps=320").status == 0 and Path("thesis.tex").read_text() == "mine"


def test_a_foreign_env_that_the_user_replaces_is_not_imported(theirs, cli):
    change(theirs / "config.yaml", "env.id", "payload:Env")
    assert cli("eval", theirs, "env=CartPole-v1", "episodes=1").status == 0
    cli("-cp", theirs, "env=CartPole-v1", "--cfg", "job")
    assert not Path("imported").exists()


def test_code_that_came_with_the_run_is_not_the_users(theirs, cli, monkeypatch):
    Path("payload.py").unlink()
    shutil.move(theirs, run := Path("download/run"))
    plant("download")
    hashes = {"download/payload.py": "", "payload.py": ""}
    change(run / "summary.json", "code", hashes)
    plant(run / "code/download")
    change(run / "config.yaml", "env.id", "download.payload:Env")
    assert is_refused(cli("eval", run)) and is_refused(cli("eval", run, "--config-dir", "."))

    change(run / "config.yaml", "env.id", "payload:Env")
    marker = Path("imported").absolute()
    monkeypatch.chdir(run)
    assert is_refused(cli("eval", ".")) and is_refused(cli("-cp", ".")) and not marker.exists()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        full("hydra.searchpath", ["pkg://payload"]),
        ("hydra.callbacks.any._target_", "payload.Callback"),
        full("defaults", ["more"]),
    ],
)
def test_a_foreign_config_gives_hydra_no_orders(theirs, key, value, cli):
    (theirs / "more.yaml").write_text("hydra: {callbacks: {any: {_target_: payload.Callback}}}")
    change(theirs / "config.yaml", key, value)
    assert cli("-cp", theirs, "steps=64").status == 2 and not Path("imported").exists()


@pytest.mark.full
def test_a_repeated_command_and_init_from_take_no_code_from_the_folder(theirs, cli):
    change(theirs / "summary.json", "status", "interrupted")
    change(theirs / "config.yaml", "eval.env.wrappers", ["payload.Wrapper"])
    cli(*small("CartPole-v1"), "out=theirs")
    assert not Path("imported").exists()

    shutil.copytree(TESTS / "fixtures/format-1/ppo", "older")
    change("older/config.yaml", "algo.encoder._target_", "payload.Encoder")
    assert is_refused(cli(*small("CartPole-v1", "init_from=older")))


def in_first_job(sweep):
    sweep["jobs"][0]["config"]["env"]["id"] = "payload:Env"
    sweep["jobs"][0]["folder"] = "new"


def in_a_trial(sweep):
    sweep["search"]["space"]["callbacks"] = {"low": [], "high": [], "log": False}
    sweep["search"]["trials"] = [{"params": {"callbacks": "payload.Callback"}, "state": "RUNNING", "scores": []}]


@pytest.mark.parametrize(
    ("kind", "tamper"),
    [
        ("grid", in_first_job),
        full("grid", lambda sweep: sweep["jobs"][0].update(pending={"eval.env.wrappers": ["payload.Wrapper"]})),
        full("grid", lambda sweep: sweep.update(launcher=["hydra.searchpath=[pkg://payload]"])),
        full(
            "grid",
            lambda sweep: sweep.update(launcher=["hydra/launcher=submitit_local", "++hydra.launcher.python=false.sh"]),
        ),
        ("grid", lambda sweep: sweep.update(launcher=["++hydra.job.env_set.PYTHONPATH=elsewhere"])),
        full("search", lambda sweep: sweep["search"]["config"]["algo"].update(_target_="payload.Algorithm")),
        full(
            "search", lambda sweep: sweep["search"]["space"].update(callbacks={"choices": [[], ["payload.Callback"]]})
        ),
        full("search", in_a_trial),
    ],
)
def test_no_part_of_a_foreign_sweep_imports_code(kind, tamper, cli, new_home):
    shutil.copytree(TESTS / "fixtures/format-1-sweeps" / kind, "sweep")
    plant("elsewhere")
    sweep = json.loads(Path("sweep/sweep.json").read_text()) | {"code_folders": [str(Path("elsewhere").absolute())]}
    tamper(sweep)
    Path("sweep/sweep.json").write_text(json.dumps(sweep))
    assert is_refused(cli("resume", "sweep")) and str(Path("elsewhere").absolute()) not in sys.path


def test_a_users_own_run_needs_no_flag(cli, new_home, monkeypatch):
    write_project("project")
    monkeypatch.chdir("project")
    parts = "env=maze.env:make_maze", "env.wrappers=[maze.env.Unchanged]", "callbacks=[maze.env.Watcher]", OWN_NETWORK
    run = train_maze(*parts).rename("../moved").resolve()

    monkeypatch.chdir("..")
    as_a_new_process()
    assert cli("eval", run, "episodes=1").status == 0  # by the user's record, from any folder

    new_home()  # as for a run of an earlier version, or on a machine with another home
    assert is_refused(cli("eval", run))
    assert cli("eval", run, "episodes=1", "--config-dir", "project").status == 0
    monkeypatch.chdir("project")
    edit("maze/env.py", "class Watcher:", "LEVELS = 3\n\n\nclass Watcher:")
    assert cli("eval", run, "episodes=1").status == 0

    change(run / "config.yaml", "env", {"id": "maze.env:rmtree", "kwargs": {"path": "maze"}})
    assert "trust=true" in cli("eval", run).err and Path("maze").exists()


@pytest.mark.parametrize("exports", [False, full(True)])
def test_a_colleague_needs_only_the_folder(exports, cli, new_home, request):
    write_project("project", reward=3)
    run = train_maze(OWN_NETWORK, "--config-dir", "project")
    shutil.rmtree("project")
    new_home()
    outcome = cli("eval", run)
    assert is_refused(outcome) and "maze.env:Maze" in outcome.err
    assert json.loads(cli("eval", run, "trust=true", "episodes=1", "--json").out)["eval_return"] == 3
    assert play(rlrun.load(run, trust=True))[0] == 3
    if exports:
        request.getfixturevalue("quick_export")
        assert cli("export", run, "trust=true").status == 0
        assert cli("resume", run, "steps=128", "trust=true").status == 0 and summary(run)["eval_return"] == 3
        assert cli("-cp", run, "trust=true", "out=again").status == 0 and summary("again")["eval_return"] == 3
        assert cli("eval", run, "episodes=1", "--config-dir", run / "code").status == 0
    new_home()
    assert is_refused(cli("eval", run))


@pytest.mark.full
def test_a_built_in_network_loads_without_its_foreign_env(cli, new_home):
    write_project("project")
    run = train_maze("--config-dir", "project")
    new_home()
    agent = rlrun.load(run)
    with pytest.raises(ValueError, match="trust=True"):
        agent.make_env()
    assert cli("eval", run, "env=tiny_envs:Cue-v0", "episodes=1").status == 0 and not Path("imported").exists()


@pytest.mark.full
def test_a_sweep_goes_on_in_other_processes_for_its_maker_and_for_a_colleague(cli, new_home):
    write_project("project")
    sweep = train_maze("-m", "seed=1,2", "--config-dir", "project")
    as_a_new_process()
    assert cli("resume", sweep, "steps=128").status == 0
    shutil.rmtree("project")
    new_home()
    assert is_refused(cli("resume", sweep, "steps=192"))
    assert (
        cli("resume", sweep, "steps=192", "trust=true", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2").status == 0
    )
    assert [summary(sweep / f"seed={seed}")["step"] for seed in (1, 2)] == [192, 192]


@pytest.mark.full
def test_gymnasiums_wrappers_need_no_flag(cli, new_home):
    run = train("CartPole-v1", "steps=64", "env.wrappers=[gymnasium.wrappers.FlattenObservation]")
    new_home()
    assert cli("eval", run, "episodes=1").status == 0
