"""Refusing work that can't be divided as the settings ask."""

from importlib.util import find_spec

import torch

from rlrun.config.schema import Settings
from rlrun.envs.given import require_portable
from rlrun.errors import UsageError, missing_extra
from rlrun.system import torchrun


def check_division(settings: Settings) -> None:
    _check_workers(settings)
    _check_collector(settings)
    in_processes = {
        "env.workers": settings.env.workers,
        "algo.workers": settings.algo.workers,
        "collector=ray": settings.collector.worker_count,
    }
    for key in filter(in_processes.get, in_processes):
        require_portable(settings.env.id, key)
    if torchrun.ranks() > 1:
        _check_ranks(settings)


def _check_workers(settings: Settings) -> None:
    workers, envs = settings.algo.workers, settings.env.num_envs
    if workers > envs:
        raise UsageError(f"algo.workers={workers} is more than env.num_envs={envs}, which they divide among them.")
    if workers and settings.learner_device != "cpu":
        raise UsageError(
            f"device={settings.device}: asynchronous workers share their weights in the CPU's memory.\n"
            "Use device=cpu, or algo.workers=0 to learn synchronously on that device."
        )
    if workers and (settings.collector.name != "local" or torchrun.ranks() > 1):
        route = "torchrun" if torchrun.ranks() > 1 else f"collector={settings.collector.name}"
        raise UsageError(f"{route} doesn't go with asynchronous workers. Use algo.workers=0 to learn synchronously.")


def _check_collector(settings: Settings) -> None:
    collector, envs = settings.collector, settings.env.num_envs // torchrun.ranks()
    if collector.name == "local":
        if collector.lag:
            raise UsageError("collector.lag=1 needs collector=ray: local envs can't step during an update.")
        return
    if not find_spec("ray"):
        raise missing_extra("collector=ray", "ray")
    if collector.worker_count > envs:
        raise UsageError(
            f"collector.workers={collector.worker_count} is more than the {envs} envs that they divide among them.\n"
            f"Use env.num_envs={collector.worker_count * torchrun.ranks()} or more."
        )
    if settings.env.workers:
        raise UsageError("env.workers doesn't go with collector=ray. Use collector.workers for more processes.")


def _check_ranks(settings: Settings) -> None:
    ranks, here = torchrun.ranks(), torchrun.local_ranks()
    sizes = {"env.num_envs": settings.env.num_envs, "algo.batch_size": getattr(settings.algo, "batch_size", 0)}
    for key, size in sizes.items():
        if size % ranks:
            raise UsageError(f"{key}={size} can't be divided evenly among {ranks} ranks. Use {size + -size % ranks}.")
    if settings.device not in ("auto", "cpu", "cuda"):
        raise UsageError(f"device={settings.device}: each rank takes a GPU of its own. Use device=cuda or device=cpu.")
    if settings.device != "cpu" and 0 < (gpus := torch.cuda.device_count()) < here:
        raise UsageError(f"{here} ranks need a GPU each, and this machine has {gpus}. Start fewer, or use device=cpu.")
