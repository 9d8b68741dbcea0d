"""Communication among torchrun's ranks. Every rank must make the same calls in the same order."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from rlrun.errors import RunError, UsageError, message_of
from rlrun.parallel import wire
from rlrun.system import torchrun

TIMEOUT = timedelta(days=1)  # The others wait, on the CPU, while rank 0 evaluates. Gloo notices a death at once.
FAILURE = "failure"
SECONDS_TO_JOIN, SECONDS_BETWEEN_ANSWERS = 1800, 0.005

_open: dict[str, Any] = {}  # the store, and a process group for each type of device


@contextmanager
def joined() -> Iterator[None]:
    """A rank that fails leaves its reason for the others, whose next call then fails with it."""
    if distributed.is_initialized():
        raise UsageError("rlrun makes its own process group. Call it while the program has none.")
    store, rank, ranks = next(distributed.rendezvous("env://"))
    store = distributed.PrefixStore(_fresh_prefix(store, rank, ranks), store)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    _open.update(store=store, cpu=distributed.new_group(timeout=TIMEOUT))
    try:
        yield
    except Exception as error:
        with suppress(RuntimeError):
            store.compare_set(FAILURE, "", f"rank {rank} failed: {message_of(error)}")  # The first reason stays.
        if "cuda" in _open:
            _open["cuda"].abort()  # An orderly end would wait for the ranks that are waiting for this one.
        raise
    finally:
        _open.clear()
        distributed.destroy_process_group()


def _fresh_prefix(store: distributed.Store, rank: int, ranks: int) -> str:
    """A name that all ranks agree on and no earlier group had, as torchrun's store outlives its ranks.

    Its count of restarts won't do: each node has its own. Any fixed key may hold an earlier group's value, so each
    rank asks for rank 0's name under a random one of its own, and rank 0 answers until all have confirmed.
    """
    own = f"rlrun-{secrets.token_hex(8)}"
    if rank:
        store.set(f"rlrun-asking/{rank}", own)
        prefix = store.get(own).decode()
        store.set(f"{prefix}/confirmed/{rank}", "")
        return prefix
    deadline = time.monotonic() + SECONDS_TO_JOIN
    for other in range(1, ranks):
        while not store.check([f"{own}/confirmed/{other}"]):
            if time.monotonic() > deadline:
                raise RunError(f"rank {other} did not join within {SECONDS_TO_JOIN} s")
            store.set(store.get(f"rlrun-asking/{other}").decode(), own)
            time.sleep(SECONDS_BETWEEN_ANSWERS)
    return own


def add_device(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.set_device(device)
        _open["cuda"] = distributed.new_group(backend="nccl")


def average(tensor: Tensor) -> None:
    """In place."""
    with _naming_the_failed_rank():
        distributed.all_reduce(tensor, group=_open[tensor.device.type])
    tensor.div_(torchrun.ranks())


def gather(tensor: Tensor) -> Tensor:
    """Every rank's, joined along the first axis."""
    parts = [torch.empty_like(tensor) for _ in range(torchrun.ranks())]
    with _naming_the_failed_rank():
        distributed.all_gather(parts, tensor.contiguous(), group=_open[tensor.device.type])
    return torch.cat(parts)


def broadcast(tensor: Tensor) -> None:
    with _naming_the_failed_rank():
        distributed.broadcast(tensor, 0, group=_open[tensor.device.type])


def gather_values(value: Any) -> list[Any]:
    parts: list[Any] = [None] * torchrun.ranks()
    with _naming_the_failed_rank():
        distributed.all_gather_object(parts, wire.dumps(value), group=_open["cpu"])
    return list(map(wire.loads, parts))


def broadcast_value(value: Any = None) -> Any:
    box = [wire.dumps(value)]
    with _naming_the_failed_rank():
        distributed.broadcast_object_list(box, 0, group=_open["cpu"])
    return wire.loads(box[0])


@contextmanager
def _naming_the_failed_rank() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        reason = "another rank has ended or is out of reach"
        with suppress(RuntimeError):
            if _open["store"].check([FAILURE]):
                reason = _open["store"].get(FAILURE).decode()
        raise RunError(reason) from error
