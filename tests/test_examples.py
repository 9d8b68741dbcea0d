import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import pytest
from helpers import ROOT, SMALL, assert_same_training, started, summary

import rlrun


@pytest.fixture(autouse=True)
def examples_outside_the_repository():
    """An earlier test may have imported them from another folder."""
    shutil.copytree(ROOT / "examples", "mine")
    gym.registry.pop("Corridor-v0", None)
    for file in Path("mine").glob("*.py"):
        sys.modules.pop(file.stem, None)


@pytest.mark.full
@pytest.mark.parametrize("algo", ["ppo", "ppo_residual", "reinforce"])
def test_each_example_learns_the_example_env(algo):
    task = ["env=corridor:Corridor-v0", "env.kwargs.length=3", "steps=4e3", "algo.rollout_steps=32"]
    run = rlrun.train(["--config-dir=mine", f"algo={algo}", *task])
    assert (summary(run)["eval_return"], summary(run)["eval_episodes_cut"]) == (-3, 0)


@pytest.mark.full
@pytest.mark.parametrize(("rounds", "least", "most"), [(2, 0.9, 1), (0, 0, 0.6)])
def test_only_message_passing_solves_the_maze(rounds, least, most):
    task = ["algo=ppo_gnn", "env=maze:GraphMaze", "steps=1.2e4", "eval.every=0", "eval.episodes=100"]
    run = rlrun.train(["--config-dir=mine", *task, f"algo.net.graph.rounds={rounds}"])
    assert least <= summary(run)["eval_success_rate"] <= most


@pytest.mark.full
def test_a_users_algorithm_sweeps_and_resumes_exactly_in_a_new_process():
    arguments = ["--config-dir=mine", "algo=reinforce", "env=corridor:Corridor-v0", *SMALL]
    sweep = rlrun.train(["-m", *arguments, "steps=128,256", "schedule_steps=256"])
    with started("resume", sweep / "steps=128", "steps=256") as process:
        assert process.wait(120) == 0
    assert_same_training(sweep / "steps=128", sweep / "steps=256")


@pytest.mark.full
def test_a_wheel_built_from_the_sdist_holds_every_module_and_config_file():
    ignored = shutil.ignore_patterns(".*", "runs", "build", "dist", "*.egg-info", "__pycache__")
    shutil.copytree(
        ROOT, "project", ignore=lambda folder, names: ignored(folder, names) if Path(folder) == ROOT else []
    )
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "project"], check=True, capture_output=True)
    (wheel,) = Path("project/dist").glob("*.whl")
    wanted = {str(path.relative_to(ROOT / "src")) for path in (ROOT / "src").rglob("*.py")}
    wanted |= {f"rlrun/{path.relative_to(ROOT)}" for path in (ROOT / "conf").rglob("*.yaml")}
    assert wanted <= set(zipfile.ZipFile(wheel).namelist())
