import hashlib
import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import summary, train

from rlrun.config.masking import mask

ENV = """
import gymnasium as gym
from tiny_envs import Tiny

API_KEY = "not-for-others"


def pay(self, action):
    from maze import rewards  # only once it steps

    return rewards.STEP


gym.register("Maze-v0", type("MazeEnv", (Tiny,), {"reward": pay}))
"""


@pytest.fixture
def set_reward(monkeypatch):
    """Writes a user's package, and forgets it as a new process would have."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in ("maze", "maze.rewards"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()

    def write(reward):
        Path("maze").mkdir(exist_ok=True)
        Path("maze/__init__.py").write_text(ENV)
        Path("maze/rewards.py").write_text(f"STEP = {reward}\n")
        forget()

    yield write
    forget()


pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment")


def test_a_run_keeps_the_code_that_it_imported_and_the_diff_without_secrets(set_reward):
    set_reward(1)
    Path("unused.py").write_text("")
    Path(".env").write_text("")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    set_reward(2)
    Path(".env").write_text("SIMULATOR_PASSWORD=opensesame\n")
    run = train("maze:Maze-v0")

    assert (run / "code/maze/rewards.py").read_text() == "STEP = 2\n"
    assert (run / "code/maze/__init__.py").read_text() == ENV.replace("not-for-others", "***")
    hashes = summary(run)["code"]
    assert hashes["maze/rewards.py"] == hashlib.sha256(b"STEP = 2\n").hexdigest()
    assert not [name for name in hashes if name.startswith(("unused", "rlrun", "torch", "gymnasium", "json"))]
    diff = (run / "code/git.diff").read_text()
    assert "-STEP = 1\n+STEP = 2\n" in diff and "+SIMULATOR_PASSWORD=***\n" in diff


@pytest.mark.full
def test_compare_and_resume_notice_an_edit(set_reward, cli):
    def code_warnings(*runs):
        return [each for each in json.loads(cli("compare", *runs, "--json").out)["warnings"] if "code" in each]

    set_reward(1)
    train("maze:Maze-v0", "seed=1", "out=first")
    Path("maze/rewards.py").write_text("STEP = 5\n")  # This process goes on with what it has imported.
    train("maze:Maze-v0", "seed=2", "out=second")
    assert summary("second")["eval_return"] == 1 and not code_warnings("first", "second")

    set_reward(5)
    train("maze:Maze-v0", "seed=3", "out=third")
    (warning,) = code_warnings("first", "second", "third")
    assert "maze/rewards.py in first and 1 more, against third" in warning

    assert "code has changed" not in cli("resume", "third", "steps=320").err
    set_reward(7)
    assert "code has changed since this run last trained: maze/rewards.py" in cli("resume", "third", "steps=384").err
    copies = [Path("third", each, "maze/rewards.py").read_text() for each in ("code", "code-from-step-320")]
    assert copies == ["STEP = 5\n", "STEP = 7\n"]
    assert code_warnings("third") == ["third: its code changed on a resume, at step 320."]


@pytest.mark.parametrize(
    "line",
    [
        'API_KEY = "{}"',
        "self.password: str = '{}'",
        'connect(host, auth_token="{}")',
        'settings = {{"client_secret": "{}"}}',
        'os.environ["WANDB_API_KEY"] = "{}"',
        'os.environ.get("HF_TOKEN", "{}")',
        'wandb.login(key="{}")',
        'URL = "postgres://me:{}@host/db"',
        'headers = ["Bearer {}"]',
        "+export SIM_TOKEN={}",
        "+  password: {}  # mine",
        "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_a_literal_secret_is_masked(line):
    assert "0a1b" not in mask(line.format("0a1b" * 10))


def test_other_code_is_left_as_it_is():
    code = 'key = "observation"\ntoken = tokens[0]\napi_key = os.environ["API_KEY"]\nURL = "http://host:80/a@b"\n'
    assert mask(code) == code
