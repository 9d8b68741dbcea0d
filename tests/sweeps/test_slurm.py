import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import assert_same_training, has_reached, live_members, small, started, summary, train, wait_until


def job_process(sweep):
    for pid in live_members(sweep):
        with suppress(OSError):
            if b"submitit.core._submit" in Path(f"/proc/{pid}/cmdline").read_bytes():
                return pid


@pytest.mark.full
def test_a_preempted_job_saves_requeues_and_continues():
    arguments = small("Drift", "steps=1024", "checkpoint.every_seconds=0.2", "env.kwargs.delay=0.003")
    with started("-m", *arguments, "seed=1", "hydra/launcher=submitit_local", "out=sweep") as sweep:
        wait_until(lambda: any(has_reached(run, 128) for run in Path("sweep").glob("[!.]*/")))
        (run,), pid = Path("sweep").glob("[!.]*/"), job_process(sweep)
        os.kill(pid, signal.SIGTERM)  # Slurm's notice, and then the signal that submitit has asked it for
        wait_until(lambda: summary(run)["status"] == "interrupted")
        saved_at = summary(run)["step"]
        os.kill(pid, signal.SIGUSR2)
        wait_until(lambda: has_reached(run, saved_at + 128))
        os.kill(job_process(sweep), signal.SIGUSR2)  # alone, as before a time limit
        assert sweep.wait(120) == 0, sweep.log.read_text()
    log = (run / "train.log").read_text()
    assert f"Resuming at step {saved_at}" in log and log.count("Interrupted at") == log.count("Resuming at") == 2
    assert_same_training(run, train("Drift", "steps=1024", "seed=1"))


def test_a_machine_without_a_gpu_can_submit_jobs_that_need_one(cli, monkeypatch):
    submitted = []
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("rlrun.sweeps.start.run_jobs", lambda sweep, jobs, hydra_node: submitted.extend(jobs))
    arguments = "-m", *small("Cue", "device=cuda", "seed=1,2")
    assert "finds no CUDA GPU" in cli(*arguments, "hydra/launcher=submitit_local").err
    monkeypatch.setattr("shutil.which", lambda program: None)
    assert "needs Slurm's sbatch" in cli(*arguments, "hydra/launcher=submitit_slurm").err
    monkeypatch.setattr("shutil.which", lambda program: program)
    cli(*arguments, "hydra/launcher=submitit_slurm")
    assert len(submitted) == 2


@pytest.mark.full
@pytest.mark.parametrize("visible", ["2,3", None])
def test_a_local_job_sees_the_gpus_that_its_sweep_sees(visible, cli, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    Path("spy.py").write_text(
        "import os\nclass Spy:\n    def on_start(self, run):\n"
        "        open('seen', 'w').write(str(os.environ.get('CUDA_VISIBLE_DEVICES')))\n"
    )
    arguments = small("Cue", "steps=64", "device=cpu", "callbacks=[spy.Spy]", "hydra/launcher=submitit_local")
    assert cli("-m", *arguments).status == 0 and Path("seen").read_text() == str(visible)
