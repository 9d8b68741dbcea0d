"""Real Ray, on loopback: see the environment that conftest.py sets."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import (
    SMALL,
    assert_same_training,
    has_reached,
    live_members,
    small,
    started,
    summary,
    wait_until,
)

CLUSTER = """
import sys
from ray.cluster_utils import Cluster

node = {"num_cpus": 1, "object_store_memory": 80_000_000, "node_ip_address": "127.0.0.1"}
cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
cluster.add_node(**node)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""
USERS_ENV = """
import os, sys
from pathlib import Path

import tiny_envs
from neighbour import NOTES


class Mine(tiny_envs.Drift):
    def begin(self):
        super().begin()
        if "ray" in sys.modules and "default_worker" in sys.argv[0]:
            node = sys.modules["ray"].get_runtime_context().get_node_id()
            Path(NOTES, str(os.getpid())).write_text(f"{node} {__file__}")
"""


@pytest.fixture(scope="module")
def two_nodes():
    command = [sys.executable, "-c", CLUSTER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd="/") as cluster:
        yield cluster.stdout.readline().strip()


@pytest.mark.full
def test_a_cluster_gets_the_users_code_replaces_a_killed_actor_and_runs_a_sweep(two_nodes, rollout_workers, cli):
    notes = Path("notes").absolute()
    notes.mkdir()
    Path("on_a_cluster.py").write_text(USERS_ENV)
    Path("neighbour.py").write_text(f"NOTES = {str(notes)!r}")
    arguments = ["env=on_a_cluster:Mine-v0", *SMALL, "collector=ray", "steps=1024", "checkpoint.every_seconds=0"]
    arguments.append("eval.episodes=0")
    with started(*arguments, f"collector.address={two_nodes}", "env.kwargs.delay=0.003", "out=run") as process:
        wait_until(lambda: has_reached("run", 128) or process.poll() is not None)
        Path("on_a_cluster.py").rename("hidden")  # The next worker must do with the copy that was sent.
        os.kill(int(next(notes.iterdir()).name), signal.SIGKILL)
        assert process.wait(120) == 0, process.log.read_text()
    assert "died. Another takes over" in process.log.read_text()
    nodes, files = zip(*(path.read_text().split() for path in notes.iterdir()), strict=True)
    assert (len(nodes), len(set(nodes))) == (3, 2)
    assert any("py_modules" in file for file in files)
    Path("hidden").rename("on_a_cluster.py")
    assert cli(*arguments, "out=undisturbed").status == 0
    assert_same_training("run", "undisturbed")

    launcher = "hydra/launcher=ray", f"hydra.launcher.ray.init.address={two_nodes}"
    with started("-m", "env=on_a_cluster:Mine-v0", *SMALL, "seed=1,2", *launcher, "out=sweep") as process:
        assert process.wait(120) == 0, process.log.read_text()
    assert [summary(f"sweep/seed={seed}")["step"] for seed in (1, 2)] == [256, 256]
    assert len(list(notes.iterdir())) > 3


@pytest.mark.full
def test_a_package_beyond_rays_upload_limit_is_named_with_the_way_out(two_nodes):
    Path("bulky").mkdir()
    Path("bulky/__init__.py").write_text("import tiny_envs\n\nclass Mine(tiny_envs.Drift): ...")
    Path("bulky/weights.bin").write_bytes(os.urandom(3 * 2**20))
    arguments = "env=bulky:Mine-v0", *SMALL, "collector=ray", f"collector.address={two_nodes}", "out=run"
    small_limit = {"RAY_max_grpc_message_size": str(2 * 2**20)}
    with started(*arguments, env=small_limit) as process:
        assert process.wait(120) == 2, process.log.read_text()
    log = process.log.read_text()
    assert "bulky can't be sent" in log and "maximum size of 2.00MiB" in log and "Traceback" not in log
    Path("bulky/.rayignore").write_text("weights.bin\n")
    with started(*arguments, env=small_limit) as process:
        assert process.wait(120) == 0, process.log.read_text()


@pytest.mark.full
def test_a_ray_of_our_own_ends_with_a_run_that_a_signal_stops():
    arguments = small("Tidy", "algo=dqn", "collector=ray", "collector.workers=1", "steps=1e6", "out=run")
    with started(*arguments, "checkpoint.every_seconds=0.2") as process:
        wait_until(lambda: has_reached("run", 128) or process.poll() is not None)
        os.killpg(process.pid, signal.SIGTERM)  # as a scheduler does: Ray's processes get it too
        assert process.wait(60) == 128 + signal.SIGTERM, process.log.read_text()
        wait_until(lambda: not live_members(process), 20)
    assert summary("run")["status"] == "interrupted"
    assert set(Path("closed-by-a-worker").read_text().split()) == {str(-signal.SIGTERM)}
