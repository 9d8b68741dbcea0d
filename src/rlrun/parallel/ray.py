"""Ray: rollout workers in its actors, on a cluster or on a Ray of our own that stays on this machine."""

import logging
import os
import re
import secrets
import signal
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from rlrun.config.schema import CollectorSettings
from rlrun.errors import RunError, UsageError, import_extra
from rlrun.parallel.remote import RolloutWorker
from rlrun.parallel.wire import Payload
from rlrun.runs import randomness
from rlrun.system.machine import cores
from rlrun.system.processes import SECONDS_TO_CLOSE, attempt, environment
from rlrun.system.signals import handling_signals, lift_shield, shielding_children

log = logging.getLogger(__name__)

SECONDS_BEFORE_A_WARNING = 5
LOOPBACK_ONLY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_OWN_TOKEN = secrets.token_hex(32)  # one for the process, as Ray remembers the first that it sees


class RayWorkers:
    """A `WorkerGroup` with a Ray actor for each worker."""

    def __init__(self, settings: CollectorSettings) -> None:
        self.cleanup, self.count = ExitStack(), settings.worker_count
        # On our own Ray there is room for all: workers whose envs mostly wait needn't have a core each.
        resources = {} if settings.address else {"num_cpus": max(cores(), self.count)}
        self.ray = ray = self.cleanup.enter_context(ray_session(settings.address, **resources))
        # All or none, so that runs which share a cluster can't each hold a part of what they need.
        cpus = ray.util.placement_group([{"CPU": 1}] * self.count)
        self.cleanup.callback(ray.util.remove_placement_group, cpus)
        strategy = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(cpus)
        self.actor_class = ray.remote(num_cpus=1, scheduling_strategy=strategy)(_Actor)
        self.actors: dict[int, Any] = {}
        self.tasks: dict[Any, int] = {}
        if not cpus.wait(SECONDS_BEFORE_A_WARNING):
            log.warning("Waiting for Ray to have %d free CPUs, one for each of collector.workers.", self.count)

    def start(self, number: int, payload: Payload) -> None:
        self.actors[number] = self.actor_class.remote(payload, str(Path.cwd()))

    def ask(self, numbers: Iterable[int], method: str, argument: bytes) -> None:
        shared = self.ray.put(argument)  # A machine fetches it once, however many workers it has.
        self.tasks |= {self.actors[number].serve.remote(method, shared): number for number in numbers}

    def answers(self, seconds: float) -> Iterator[tuple[int, bytes | None]]:
        errors = self.ray.exceptions
        for task in self.ray.wait(list(self.tasks), num_returns=len(self.tasks), timeout=seconds)[0]:
            number = self.tasks.pop(task)
            try:
                failure, answer = self.ray.get(task)
            except (errors.RayActorError, errors.ObjectLostError, errors.OutOfMemoryError) as error:
                if getattr(error, "actor_init_failed", False):
                    raise RunError(f"Ray could not start worker {number}: {error}") from error
                self.ray.kill(self.actors[number])  # in case it is only out of reach
                failure, answer = None, None
            except errors.RayError as error:
                raise RunError(f"Ray could not run worker {number}: {error}") from error
            if failure:
                raise failure
            yield number, answer

    def close(self) -> None:
        with self.cleanup:
            if closings := [actor.close.remote() for actor in self.actors.values()]:
                self.ray.wait(closings, num_returns=len(closings), timeout=SECONDS_TO_CLOSE)
            self.actors = {}


class _Actor:
    def __init__(self, payload: Payload, folder: str) -> None:
        lift_shield()
        self.payload = payload
        self.worker: RolloutWorker | None = None
        with suppress(OSError):  # Where the machines share it, relative paths mean what they do to the learner.
            os.chdir(folder)

    def serve(self, method: str, argument: bytes) -> tuple[RunError | None, bytes | None]:
        def work() -> bytes:
            self.worker = self.worker or RolloutWorker(self.payload)
            return getattr(self.worker, method)(argument)

        return attempt("a Ray worker", work)

    def close(self) -> None:
        if self.worker:
            self.worker.close()


@contextmanager
def ray_session(address: str | None, **options: Any) -> Iterator[ModuleType]:
    """Gives the module. A connection that the caller's program has made is used, and left open."""
    with ExitStack() as cleanup:
        with ExitStack() as starting:
            starting.enter_context(randomness.isolated(secrets.randbits(32), torch.device("cpu")))  # Ray draws too.
            if not address:
                starting.enter_context(environment(**LOOPBACK_ONLY))  # Ray reads it on import.
            ray = import_extra("ray", "ray", "Ray")
            if not ray.is_initialized():
                runtime = dict(options.pop("runtime_env", None) or {})
                if address:
                    runtime.setdefault("py_modules", users_modules())
                else:
                    runtime["env_vars"] = {"HOME": str(Path.home())} | runtime.get("env_vars", {})
                    cleanup.enter_context(environment(**_token_variables()))
                    starting.enter_context(environment(HOME=_quiet_home(cleanup)))
                    starting.enter_context(shielding_children())  # Ray's end would end this process, unsaved.
                    options = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"} | options
                cleanup.callback(ray.shutdown)
                _connect(ray, address, runtime_env=runtime, **options)
        yield ray


def users_modules() -> list[str]:
    """The packages and Python files that were imported without being installed: other machines may lack them."""
    found: list[Path] = []
    for name, module in list(sys.modules.items()):
        is_ours = name in ("rlrun", "__main__", "__mp_main__") or name in sys.stdlib_module_names
        if "." not in name and not is_ours and (spec := getattr(module, "__spec__", None)):
            found += map(Path, spec.submodule_search_locations or ([spec.origin] if spec.has_location else []))
    libraries = Path(sysconfig.get_path("stdlib"))
    return [
        str(path)
        for path in found
        if (path.is_dir() or path.suffix == ".py")
        and not ({"site-packages", "dist-packages"} & set(path.parts) or path.is_relative_to(libraries))
    ]


def _quiet_home(cleanup: ExitStack) -> str:
    """Unless its home holds this file, Ray asks cloud metadata services where it is, even with statistics off."""
    home = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="rlrun-ray-"))
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    return home


def _token_variables() -> dict[str, str]:
    """Ray's processes and its workers have different homes, so neither can look for the token there."""
    if os.environ.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"}:
        return {}
    usual = Path.home() / ".ray" / "auth_token"
    return {"RAY_AUTH_TOKEN_PATH": str(usual)} if usual.is_file() else {"RAY_AUTH_TOKEN": _OWN_TOKEN}


def _connect(ray: ModuleType, address: str | None, **options: Any) -> None:
    ours: Any = signal.getsignal(signal.SIGTERM)
    try:
        with handling_signals(ours, [signal.SIGTERM]):  # Ray puts in a handler that exits without saving.
            ray.init(address or "local", **{"logging_level": logging.ERROR} | options)
    except ray.exceptions.RuntimeEnvSetupError as error:
        if too_large := re.search(r"Failed to upload \w+ (.+) to the Ray cluster: .*?(exceeds .*?\w)\. ", str(error)):
            raise UsageError(
                f"{too_large[1]} can't be sent to the Ray cluster: zipped, it {too_large[2]}.\n"
                "List its large files in a .rayignore or .gitignore there, or install it on every machine."
            ) from error
        raise UsageError(f"could not send your code to the Ray cluster: {error.error_message}") from error
    except (ConnectionError, ValueError) as error:
        if address:
            raise UsageError(f"could not join a Ray cluster at {address}: {error}") from error
        raise RunError(f"Ray could not start: {error}") from error
