"""Estimating a run's size before it allocates anything: to refuse one that can't fit, and to choose its threads."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rlrun.algos.contract import algorithm_class
from rlrun.config.schema import Settings
from rlrun.envs.atari import uses_vector_env
from rlrun.envs.spaces import Spaces
from rlrun.errors import UsageError
from rlrun.system import torchrun
from rlrun.system.machine import memory_limit

PROCESS_BYTES = 400_000_000  # Python with torch imported
WORKER_BYTES = 60_000_000
ENV_BYTES, EMULATOR_BYTES = 10_000, 2_000_000
STEP_BYTES = 100  # of a rollout, besides the observation


def check_memory(settings: Settings, spaces: Spaces, device: torch.device) -> None:
    env, samples = settings.env, settings.env.num_envs * settings.algo.rollout_steps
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


def minibatch_products(settings: Settings, spaces: Spaces) -> int:
    return _minibatch(settings, spaces) * _network_bytes(settings, spaces)[0] // 4


def _minibatch(settings: Settings, spaces: Spaces) -> int:
    samples = settings.env.num_envs * settings.algo.rollout_steps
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
            policy = algorithm_class(settings.algo).make_policy(settings.algo, spaces)
    except UsageError:
        raise
    except Exception:
        return 0, 0  # A user's network may need real tensors. If it is at fault, building it will say so.
    weights = sum(parameter.numel() * parameter.element_size() for parameter in policy.parameters())
    widths = sum(layer.out_features for layer in policy.modules() if isinstance(layer, nn.Linear))
    # For images, the floats and the first feature maps come to a few times the input.
    return weights, 4 * (widths + 3 * sum(max(math.prod(part.shape), sum(part.sizes)) for part in spaces.parts))
