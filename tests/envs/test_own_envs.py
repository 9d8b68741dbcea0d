"""Envs that were never registered: by import path, and as factories passed to `rlrun.train`."""

import functools
import json
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import brought_envs
import gymnasium as gym
import pytest
from brought_envs import Lamp, MaskByMethod
from helpers import ROOT, SMALL, TORCHRUN, assert_same_training, free_port, metrics, play, small, summary, train

import rlrun
from rlrun.envs.catalog import identify


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("cartpole-v1", "CartPole-v1"), ("CARTPOLE", "CartPole-v1"), ("pong", "Pong"), ("ale/pong-v5", "ALE/Pong-v5")],
)
def test_an_id_may_be_typed_in_any_letter_case(typed, meant):
    assert identify(typed) == identify(meant)


def test_letter_case_decides_between_ids_that_differ_in_nothing_else(monkeypatch):
    monkeypatch.setitem(gym.registry, "Cartpole-v1", gym.envs.registration.EnvSpec("Cartpole-v1", Lamp))
    assert identify("Cartpole-v1").spec.entry_point is Lamp
    with pytest.raises(ValueError, match=r"unknown env 'cartpole-v1'. Did you mean Cart[pP]ole-v1"):
        identify("cartpole-v1")


def test_a_class_or_function_is_called_with_the_kwargs():
    assert (
        metrics(train("Cue", "steps=1", "env=brought_envs:MaskByMethod", "env.kwargs.prize=2"))[-1]["eval/return"] == 8
    )
    assert metrics(train("Cue", "steps=1", "env=brought_envs:make_lamp", "env.kwargs.prize=2"))[-1]["eval/length"] == 3
    assert (
        metrics(train("Cue", "steps=1", "env=brought_envs:Lamp", "env.kwargs.max_episode_steps=2"))[-1]["eval/length"]
        == 2
    )


def test_a_modules_class_is_not_mistaken_for_gymnasiums_env_of_that_name():
    assert isinstance(
        rlrun.load(train("Cue", "steps=1", "env=brought_envs:CartPole")).make_env(), brought_envs.CartPole
    )


def test_an_importable_factory_is_stored_by_its_path(cli):
    run = rlrun.train({"steps": 64, "env": {"kwargs": {"prize": 3}}, "algo": {"rollout_steps": 8}}, env=MaskByMethod)
    assert "brought_envs:MaskByMethod" in (run / "config.yaml").read_text()
    assert json.loads(cli("eval", run, "--json").out)["eval_return"] == 12


def test_each_run_keeps_its_own_factory_within_the_program():
    runs = [rlrun.train([*SMALL, "steps=1"], env=functools.partial(MaskByMethod, prize)) for prize in (1, 2)]
    assert [play(rlrun.load(run))[0] for run in runs] == [4, 8]


def test_the_same_call_continues_a_run():
    class Interrupt:
        def on_update(self, run):
            signal.raise_signal(signal.SIGINT)

    arguments = [*SMALL, "steps=128"]
    with pytest.raises(KeyboardInterrupt):
        rlrun.train([*arguments, "out=run"], env=lambda: Lamp(), callbacks=[Interrupt()])
    assert summary("run")["step"] == 64
    assert_same_training(rlrun.train([*arguments, "out=run"], env=lambda: Lamp()), rlrun.train(arguments, env=Lamp))


@pytest.mark.full
def test_a_closure_reaches_subprocesses():
    prize = 2

    def make():
        return Lamp(prize)

    assert_same_training(
        rlrun.train([*SMALL, "env.workers=2", "eval.episodes=0"], env=make), rlrun.train(SMALL, env=make)
    )


def test_a_run_whose_env_is_gone_is_exported_and_eval_says_what_it_needs(cli):
    moved = rlrun.train([*SMALL, "steps=1"], env=lambda: MaskByMethod()).rename("moved")  # as if in another program
    assert rlrun.load(moved).act([0, 0, 0], {"action_mask": [0, 0, 1]}) == 2
    for command in (["eval", moved], ["resume", moved, "steps=512"]):
        outcome = cli(*command)
        assert outcome.status == 2 and "rlrun eval RUN env=my_module:MyEnv" in outcome.err
    assert json.loads(cli("eval", moved, "env=brought_envs:MaskByMethod", "--json").out)["eval_return"] == 4


def test_what_is_no_factory_is_refused(tmp_path):
    env, lock = Lamp(), threading.Lock()
    for arguments, factory, message in [
        ([], env, "a class or function that makes"),
        ([], lambda: env, "returned the same env twice"),
        ([], lambda: None, "gives a NoneType, which is not a gymnasium.Env"),
        (["env=CartPole-v1"], Lamp, "both"),
        (["env.workers=2"], lambda: Lamp(lock.locked()), "env.workers needs the env's factory in other processes"),
    ]:
        with pytest.raises(ValueError, match=message):
            rlrun.train(arguments, env=factory)
    assert not list(tmp_path.iterdir())


def test_an_id_that_an_unimported_package_registers_gets_its_module(cli, tmp_path, monkeypatch):
    for name, text in {
        "arms/__init__.py": "raise SystemExit\nregister(id=f'FetchReach{suffix}-v4')",
        "arms-1.dist-info/METADATA": "Name: arms\nRequires-Dist: gymnasium>=1",
        "arms-1.dist-info/RECORD": "arms/__init__.py,,",
    }.items():
        (tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "site" / name).write_text(text)
    outcome = cli("env=FetchReach-v4")
    assert outcome.err.splitlines()[0] == "error: unknown env 'FetchReach-v4'."
    assert "env=my_module:FetchReach-v4" in outcome.err
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert "env=arms:FetchReachDense-v4" in cli("env=FetchReachDense-v4").err


def test_a_module_that_registers_on_request_is_asked_to(cli):
    Path("on_request.py").write_text(
        "import gymnasium\ndef register_envs():\n    gymnasium.register('Asked/Lamp-v1', 'brought_envs:Lamp')"
    )
    assert cli(*small("on_request:Asked/Lamp-v1")).status == 0


@pytest.mark.full
@pytest.mark.parametrize("page", ["your-env.md", "from-stable-baselines3.md"])
def test_the_manuals_example_trains(page):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    names = {"__name__": "__main__"}
    exec(code.replace("20_000", '1, "eval.episodes": 1'), names)
    assert summary(names["run"])["eval_episodes"] == 1


PROGRAM = """
import sys, gymnasium, rlrun
from brought_envs import MaskByMethod

class Doubled(MaskByMethod):
    def reward(self, action):
        return 2 * super().reward(action)

gymnasium.register("Doubled-v0", "__main__:Doubled")
rlrun.train(sys.argv[1:], env=None if "env=Doubled-v0" in sys.argv else Doubled)
"""


@pytest.mark.full
@pytest.mark.parametrize(
    "arguments", ["env=Doubled-v0 env.workers=1", "algo=a3c algo.workers=1", "-m seed=1,2 hydra/launcher=joblib"]
)
def test_a_class_without_a_file_works_in_other_processes(arguments):
    subprocess.run([sys.executable, "-c", PROGRAM, *SMALL, "out=run", *arguments.split()], check=True)
    assert {summary(path.parent)["eval_return"] for path in Path("run").rglob("summary.json")} == {8}


@pytest.mark.full
def test_a_class_in_a_script_works_under_torchrun():
    Path("script.py").write_text(PROGRAM)
    subprocess.run(
        [sys.executable, *TORCHRUN, f"--master-port={free_port()}", "script.py", *SMALL, "out=run"], check=True
    )
    assert metrics("run")[-1]["train/return"] == 8


@pytest.mark.full
def test_a_script_without_a_main_guard_is_told_to_add_one():
    Path("script.py").write_text(PROGRAM)
    done = subprocess.run([sys.executable, "script.py", *SMALL, "env.workers=1"], capture_output=True, text=True)
    assert done.returncode and 'if __name__ == "__main__":' in done.stderr and len(list(Path("runs").iterdir())) == 1
