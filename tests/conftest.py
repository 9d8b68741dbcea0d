import functools
import gc
import hashlib
import logging
import os
import sys
from contextlib import redirect_stderr, suppress
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    max_examples=30,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")

for name in [name for name in os.environ if name.startswith(("WANDB_", "RAY_"))]:
    del os.environ[name]
os.environ |= {
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_X_DISABLE_STATS": "true",
    "WANDB_X_DISABLE_MACHINE_INFO": "true",
    "WANDB_BASE_URL": "http://127.0.0.1:9",  # so that even a test that goes wrong stays on this machine
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray then uses loopback alone.
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "PYTHONPATH": str(Path(__file__).parent / "support"),
}

# absl keeps the stderr of its first import, and closes it when anything configures logging. It must not get pytest's.
with redirect_stderr(sys.__stderr__), suppress(ImportError):
    import absl.logging  # noqa: F401


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests that are marked `full`")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("full"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


def pytest_collection_finish():
    gc.freeze()  # Spares every later collection a walk through torch and the tests themselves.
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True, scope="session")
def in_a_home_that_keeps_ray_from_asking_cloud_services(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        yield


@pytest.fixture
def rollout_workers(monkeypatch):
    """Makes collector=ray play in this process, and gives the class that does it."""
    from adapters import WorkersInThisProcess

    class WorkerGroup(WorkersInThisProcess):
        pass

    monkeypatch.setattr("rlrun.parallel.ray.RayWorkers", WorkerGroup)
    return WorkerGroup


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "NETRC"):
        monkeypatch.setenv(name, str(tmp_path_factory.getbasetemp() / name.lower()))


@pytest.fixture
def cli(capfd):
    """The command line, in this process: returns the exit status, stdout, stderr and what was logged."""
    from helpers import Outcome

    from rlrun.cli import main

    def run(*arguments):
        capfd.readouterr()
        logged, records = logging.Handler(), []
        logged.emit = records.append  # Hydra's launchers would flush a BufferingHandler.
        logging.getLogger("rlrun").addHandler(logged)
        try:
            status = main([str(argument) for argument in arguments])
        finally:
            logging.getLogger("rlrun").removeHandler(logged)
        return Outcome(status, *capfd.readouterr(), records)

    return run


@pytest.fixture(scope="session")
def shared_run(tmp_path_factory, worker_id):
    """Like helpers.train, but trains once for all the tests that give the same arguments. Only read the result."""
    from helpers import train

    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "shared-runs"

    def run(*arguments):
        out = folder / hashlib.sha256(repr(arguments).encode()).hexdigest()[:16]
        with FileLock(out.with_suffix(".lock")):
            return out if out.exists() else train(*arguments).rename(out)

    return run


@pytest.fixture(scope="session")
def quick_export():
    """torch's exporter builds its table of operators anew each time, which is a third of a small export."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ONNXRegistry, "from_torchlib", staticmethod(functools.cache(ONNXRegistry.from_torchlib)))
        yield
