"""Communication among torchrun's ranks. Every rank must make the same calls in the same order."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from rlrun.errors import RunError, UsageError
from rlrun.parallel import torchrun, wire

PATIENCE = timedelta(days=1)  # The others wait while rank 0 evaluates. A dead rank is noticed at once.
FAILURE = "failure"

_groups_made = itertools.count()
_stores: list[distributed.Store] = []  # that of the open group


@contextmanager
def joined() -> Iterator[None]:
    """A rank that fails leaves its reason for the others, whose next call then fails with it."""
    if distributed.is_initialized():
        raise UsageError(
            "rlrun makes its own process group. Call it before init_process_group, or after destroying it."
        )
    store, rank, ranks = next(distributed.rendezvous("env://"))
    # torchrun's store outlives its ranks, so each group needs keys of its own.
    store = distributed.PrefixStore(f"rlrun-{os.environ['TORCHELASTIC_RESTART_COUNT']}-{next(_groups_made)}", store)
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=ranks, timeout=PATIENCE)
    _stores.append(store)
    try:
        yield
    except Exception as error:
        reason = str(error) if isinstance(error, RunError | UsageError) else f"{type(error).__name__}: {error}"
        with suppress(RuntimeError):
            store.compare_set(FAILURE, "", f"rank {rank} failed: {reason}")  # The first reason stays.
        raise
    finally:
        _stores.clear()
        distributed.destroy_process_group()


def average(tensor: Tensor) -> Tensor:
    """In place."""
    with _explaining_losses():
        distributed.all_reduce(tensor)
    return tensor.div_(torchrun.ranks())


def gather(tensor: Tensor) -> Tensor:
    """Every rank's, joined along the first axis."""
    parts = [torch.empty_like(tensor) for _ in range(torchrun.ranks())]
    with _explaining_losses():
        distributed.all_gather(parts, tensor.contiguous())
    return torch.cat(parts)


def copy_from_first(tensor: Tensor) -> None:
    with _explaining_losses():
        distributed.broadcast(tensor, 0)


def gather_values(value: Any) -> list[Any]:
    parts: list[Any] = [None] * torchrun.ranks()
    with _explaining_losses():
        distributed.all_gather_object(parts, wire.dumps(value))
    return list(map(wire.loads, parts))


def value_of_first(value: Any = None) -> Any:
    box = [wire.dumps(value)]
    with _explaining_losses():
        distributed.broadcast_object_list(box, 0)
    return wire.loads(box[0])


@contextmanager
def _explaining_losses() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        reason = "another rank has ended or is out of reach"
        with suppress(RuntimeError):
            if _stores[0].check([FAILURE]):
                reason = _stores[0].get(FAILURE).decode()
        raise RunError(reason) from error
