"""What a run stores of the user's code, and what it does when the network's code has changed."""

import hashlib
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import assert_same_training, checkpoint, full, small, summary, train
from own_code import OWN_NETWORK, edit, train_maze, write_project

import rlrun
from rlrun.agent import SavedPolicy
from rlrun.runs import checkpoints
from rlrun.runs.policy_probe import load_checked
from rlrun.runs.sources import meaning


def git(*arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit():
    git("add", ".")
    git("commit", "-m", "Save")
    return git("rev-parse", "HEAD")


def files_holding(text, run):
    return [path.name for path in Path(run).rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


@pytest.mark.parametrize("has_repository", [True, full(False)])
def test_a_run_copies_the_modules_that_define_it_unchanged_and_no_secrets(has_repository):
    write_project()
    Path(".gitignore").write_text("local_settings.py\nruns\n")
    Path("local_settings.py").write_text("WORD = 'opensesame'\n")
    Path("payload.py").write_text("WORD = 'opensesame'\n")  # The program imports it, and the env doesn't.
    Path(".env").write_text("")
    Path("maze/rewards.py").write_text(rewards := 'import local_settings\n\nSTEP = 1\ntokenizer = "gpt2"\n')
    if has_repository:
        git("init")
        commit()
    Path(".env").write_text("WORD=opensesame\n")
    train_maze()
    __import__("payload")
    run = train_maze()

    copies = sorted(str(path.relative_to(run / "code")) for path in (run / "code").rglob("*.*"))
    assert [each for each in copies if each != "tiny_envs.py"] == ["maze/__init__.py", "maze/env.py", "maze/rewards.py"]
    assert (run / "code/maze/rewards.py").read_text() == rewards and files_holding("opensesame", run) == []
    assert summary(run)["code"]["local_settings.py"] == hashlib.sha256(b"WORD = 'opensesame'\n").hexdigest()


@pytest.mark.full
def test_each_stretch_keeps_its_commit_and_code_and_on_request_a_diff_that_applies(cli):
    write_project()
    Path(".gitignore").write_text("run\n")
    git("init")
    first = commit()
    train_maze("out=run")
    edit("maze/rewards.py", "1", "2")
    second = commit()
    edit("maze/rewards.py", "2", "7")
    outcome = cli("resume", "run", "steps=128", "checkpoint.git_diff=true")
    assert "code has changed since this run last trained: maze/rewards.py" in outcome.err

    stretches = [(each["step"], each["git_commit"], each["git_dirty"]) for each in summary("run")["stretches"]]
    assert stretches == [(0, first, False), (64, second, True)] and summary("run")["git_commit"] == first
    copies = [Path("run", each, "maze/rewards.py").read_text() for each in ("code", "code-from-step-64")]
    assert copies == ["STEP = 1\n", "STEP = 7\n"]
    git("checkout", "maze")
    git("apply", "run/git-from-step-64.diff")
    assert Path("maze/rewards.py").read_text() == "STEP = 7\n"


def test_only_what_code_does_is_its_meaning():
    code = b"def f(x):\n    return g(x, 'a')\n"
    same = b'"""About."""\n\ndef f(x):  # why\n    """What."""\n    return g(\n  x, "a",\n)\n'
    same += b'if __name__ == "__main__":\n f(1)'
    assert meaning(code) == meaning(same) != meaning(code.replace(b"'a'", b"'b'"))


@pytest.mark.parametrize("algo", ["ppo", full("dqn")])
def test_an_edited_network_is_refused_and_the_stored_one_works(algo, cli):
    write_project()
    arguments = f"algo={algo}", OWN_NETWORK, "steps=64"
    run = train("Cue", *arguments)
    edit("maze/network.py", ".tanh()", ".tanh()  # a comment")
    assert cli("eval", run, "episodes=1").status == 0

    edit("maze/network.py", ".tanh()", ".tanh() * 1.1")  # It changes no action.
    for command in (["eval", run], ["resume", run, "steps=128"], small("Cue", *arguments, f"init_from={run}")):
        outcome = cli(*command)
        assert outcome.status == 2 and "network's code has changed" in outcome.err and "trust=true" in outcome.err
    with pytest.raises(ValueError, match="network's code has changed"):
        rlrun.load(run)
    assert summary(run)["status"] == "finished"

    rlrun.load(run, trust=True)
    with pytest.raises(ValueError, match="network's code has changed"):  # The stored code was for that call.
        rlrun.load(run)
    assert (
        json.loads(cli("eval", run, "episodes=2", "trust=true", "--json").out)["eval_return"]
        == summary(run)["eval_return"]
    )


@pytest.mark.full
def test_training_and_export_go_on_with_the_stored_network(cli, quick_export):
    write_project()
    run = train("Cue", OWN_NETWORK, "steps=64")
    shutil.copytree(run, "unedited")
    cli("resume", "unedited", "steps=128")
    tuned = train("Cue", OWN_NETWORK, "steps=64", f"init_from={run}")

    edit("maze/network.py", ".tanh()", ".relu()")
    assert "network's code has changed" in cli("export", run).err and not (run / "policy.onnx").exists()
    assert cli("export", run, "trust=true").status == 0
    assert_same_training(train("Cue", OWN_NETWORK, "steps=64", f"init_from={run}", "trust=true"), tuned)
    assert cli("resume", run, "steps=128", "trust=true").status == 0
    assert_same_training(run, "unedited")

    edit("maze/network.py", "8", "9")
    outcome = cli("resume", run, "steps=192")
    assert outcome.status == 2 and "another network" in outcome.err and "trust=true" in outcome.err


@pytest.mark.full
def test_a_run_from_before_probes_is_judged_by_its_networks_source(cli):
    write_project()
    run = train("Cue", OWN_NETWORK, "steps=64")
    checkpoints.write(max(run.glob("checkpoints/step-*")), checkpoint(run) | {"probe": None})
    edit("maze/network.py", ".tanh()", ".tanh()  # a comment")
    assert cli("eval", run, "episodes=1").is_clean
    edit("maze/network.py", ".tanh()", ".relu()")
    outcome = cli("eval", run, "episodes=1")
    assert outcome.status == 2 and "Encoder was edited" in outcome.err
    assert cli("eval", run, "episodes=1", "trust=true").is_clean


def test_a_probe_allows_rounding_and_no_more(shared_run):
    run = shared_run("Cue")
    policy, stored = SavedPolicy(run).policy, checkpoint(run)

    def scaled(factor):
        weights = {name: each * factor if "weight" in name else each for name, each in stored["policy"].items()}
        return stored | {"policy": weights}

    load_checked(policy, scaled(1 + 1e-6), run)
    with pytest.raises(ValueError, match="its value differs"):
        load_checked(policy, scaled(1.05), run)


@pytest.mark.full
def test_an_onnx_file_says_where_it_is_from_and_how_far_its_actions_go(cli, quick_export):
    import onnxruntime

    train("Pendulum-v1", "steps=64", "eval.episodes=0", "out=swing")
    assert cli("export", "swing").status == 0
    about = onnxruntime.InferenceSession("swing/policy.onnx").get_modelmeta().custom_metadata_map
    assert [about[key] for key in ("run", "step", "action_low", "action_high")] == ["swing", "64", "[-2.0]", "[2.0]"]
