"""Whether a run fits this machine: its memory, and how its work is divided among processes."""

import math
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rlrun.algos.contract import make_policy
from rlrun.checks.env import EnvFacts
from rlrun.config.schema import Settings
from rlrun.envs.atari import uses_vector_env
from rlrun.envs.factories import require_portable
from rlrun.envs.spaces import Spaces
from rlrun.errors import UsageError, missing_extra
from rlrun.system import torchrun
from rlrun.system.machine import gpu_count, memory_limit

PROCESS_BYTES = 400_000_000  # Python with torch imported
WORKER_BYTES = 60_000_000
ENV_BYTES, EMULATOR_BYTES = 10_000, 2_000_000
PRODUCTS_FOR_A_GPU = 20_000_000  # a minibatch's samples times the weights; an estimate, not yet measured
STEP_BYTES = 100  # of a rollout, besides the observation


def check_memory(settings: Settings, spaces: Spaces, device: torch.device) -> None:
    env, samples = settings.env, settings.env.num_envs * spaces.agents * settings.algo.rollout_steps
    collector = settings.collector
    stored, batch = settings.algo.stored_bytes(spaces, settings), _minibatch(settings, spaces)
    weights, activations = _network_bytes(settings, spaces)
    per_env = EMULATOR_BYTES if uses_vector_env(env) else ENV_BYTES
    rollout = samples * (spaces.observation_bytes + STEP_BYTES)
    host = {
        "Python and torch, for each rank": PROCESS_BYTES * torchrun.local_ranks(),
        "the workers (collector.workers)": 0 if collector.address else collector.worker_count * PROCESS_BYTES,
        "the envs (env.num_envs, env.workers)": env.num_envs * per_env + env.workers * WORKER_BYTES,
        "a rollout (env.num_envs x algo.rollout_steps)": 2 * rollout,  # as steps, and stacked
        "the workers (algo.workers)": settings.algo.workers * (PROCESS_BYTES + 2 * weights),
        **{name: size * torchrun.local_ranks() for name, size in stored.items()},  # Each rank has it all.
    }
    learner = {
        "the networks (algo.net)": 4 * weights,  # with gradients and Adam's two moments
        "a minibatch (algo.batch_size)": 2 * batch * activations,
        **settings.algo.working_bytes(spaces),
    }
    if device.type == "cuda":
        _require(host, memory_limit(), "memory")
        _require(
            learner | {"a rollout": rollout},
            torch.cuda.get_device_properties(device).total_memory,
            "GPU memory",
        )
    else:
        _require(host | learner, memory_limit(), "memory")


def automatic_device(settings: Settings, facts: EnvFacts, before: str | None = None) -> tuple[str, str | None]:
    """The learner's device, and the reason if there was a choice. Each step of acting waits for a GPU."""
    if settings.learner_device != "auto" or not gpu_count():
        return settings.learner_device, None
    reasons = {
        "as before": str(before).startswith("cuda"),
        "cuda_graphs=true": settings.cuda_graphs,
        "a GPU for each rank": torchrun.ranks() > 1,
        "the env is on the GPU": facts.is_on_a_gpu,
        "the observations are images": facts.spaces.has_images,
        "the updates are large": settings.algo.working_bytes(facts.spaces)
        or minibatch_products(settings, facts.spaces) >= PRODUCTS_FOR_A_GPU,
    }
    reason = next(filter(reasons.get, reasons), None)
    return ("cuda", reason) if reason else ("cpu", "so small a network would only wait for the GPU")


def minibatch_products(settings: Settings, spaces: Spaces) -> int:
    return _minibatch(settings, spaces) * _network_bytes(settings, spaces)[0] // 4


def _minibatch(settings: Settings, spaces: Spaces) -> int:
    samples = settings.env.num_envs * spaces.agents * settings.algo.rollout_steps
    batch = getattr(settings.algo, "batch_size", samples)
    return batch if settings.algo.stored_bytes(spaces, settings) else min(batch, samples)


def _require(needs: dict[str, int], limit: int, kind: str) -> None:
    if (total := sum(needs.values())) > limit:
        largest = max(needs, key=needs.__getitem__)
        raise UsageError(
            f"this run needs about {total / 1e9:,.1f} GB of {kind}, and the limit here is {limit / 1e9:,.1f} GB.\n"
            f"The largest part is {largest}: {needs[largest] / 1e9:,.1f} GB."
        )


class _WithoutWeights(TorchFunctionMode):
    """Layers get no storage and no values. Doing all on the meta device would cost two seconds of imports."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        first = args[0] if args else kwargs.get("tensor")
        is_in_place = function.__name__.endswith("_") and not function.__name__.endswith("__")
        if is_in_place and isinstance(first, Tensor) and first.is_meta:
            return first
        return function(*args, **kwargs | ({"device": "meta"} if function is torch.empty else {}))


def _network_bytes(settings: Settings, spaces: Spaces) -> tuple[int, int]:
    """Of the weights, and of one sample's activations: from a policy built without storage."""
    try:
        with _WithoutWeights():
            policy = make_policy(settings.algo, spaces)
    except UsageError:
        raise
    except Exception:
        return 0, 0  # A user's network may need real tensors. If it is at fault, building it will say so.
    weights = sum(parameter.numel() * parameter.element_size() for parameter in policy.parameters())
    widths = sum(layer.out_features for layer in policy.modules() if isinstance(layer, nn.Linear))
    # For images, the floats and the first feature maps come to a few times the input.
    return weights, 4 * (widths + 3 * sum(max(math.prod(part.shape), sum(part.sizes)) for part in spaces.parts))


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
