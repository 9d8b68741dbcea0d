"""Whole commands on a GPU that is only simulated."""

import pytest
from adapters import if_it_has
from helpers import SMALL, assert_same_training, checkpoint, full, quick_on, small, summary, train
from simulated_gpu import simulated_gpu


@quick_on("ppo")
@pytest.mark.parametrize("kind", [full("cuda"), "mps"])
def test_a_run_resumes_on_a_gpu_from_either_device_and_is_evaluated_there(algo, kind, cli):
    arguments = "Drift", f"algo={algo}", "schedule_steps=256", *if_it_has(algo, workers=0, epochs=1)
    run = train(*arguments, "steps=64")
    with simulated_gpu(kind):
        for steps in (128, 192):
            outcome = cli("resume", run, f"steps={steps}", f"device={kind}")
            assert outcome.status == 0, outcome.err
        assert summary(run)["device"].startswith(kind)
        assert cli("eval", run, "episodes=2", f"device={kind}").status == 0
    assert cli("resume", run, "steps=256", "device=cpu").status == 0 and checkpoint(run)["step"] == 256


def test_an_envs_tensors_come_back_on_the_devices_that_they_were_on(cli):
    arguments = "Cue", "env.wrappers=[simulated_gpu.WithTensors]", "algo.epochs=1", "device=cuda", "schedule_steps=128"
    with simulated_gpu("cuda"):
        whole, half = train(*arguments, "steps=128"), train(*arguments, "steps=64")
        assert cli("resume", half, "steps=128").is_clean
    assert_same_training(half, whole)


@pytest.mark.parametrize(
    ("env", "overrides", "device", "reason"),
    [
        ("Cue", [], "cpu", "so small a network"),
        ("Marked", [], "cuda:0", "images"),
        full("Cue", ["algo.net.hidden=[512,512]"], "cuda:0", "updates are large"),
    ],
)
def test_auto_takes_the_gpu_only_where_the_work_repays_it(env, overrides, device, reason, cli):
    with simulated_gpu("cuda"):
        outcome = cli(*small(env, "steps=64", "algo.epochs=1", "eval.episodes=0", *overrides, "out=run"))
    assert summary("run")["device"] == device and reason in outcome.err


@pytest.mark.parametrize("device", ["cuda:0", full("cpu")])
def test_auto_follows_a_simulator_onto_the_gpu(device, cli, monkeypatch):
    monkeypatch.setattr("robot_envs.FourValues.device", device)
    with simulated_gpu("cuda"):
        cli("env=robot_envs:FourValues", *SMALL, "steps=64", "algo.epochs=1", "algo.net.hidden=[8]", "out=run")
    assert summary("run")["device"] == device and checkpoint("run")["step"] == 64


def test_a_resume_on_a_gpu_keeps_that_device_and_does_not_start_compiling(cli, monkeypatch):
    monkeypatch.setattr("rlrun.training.schedule._first_step_that_pays", lambda *_: 64)
    run = train("Cue", "steps=64", "algo.epochs=1", "schedule_steps=256")
    with simulated_gpu("cuda"):
        assert "not exact" in cli("resume", run, "steps=128", "device=cuda").warnings[0]
        assert cli("resume", run, "steps=192", "device=auto").status == 0
    assert summary(run)["device"] == "cuda:0" and not checkpoint(run)["is_compiled"]
