"""The process's global random generators: torch's, and those that an env may draw from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from rlrun.envs.batch import TRAINING, episode_seed


def seed_all(seed: int, device: torch.device | None = None) -> None:
    """With a device, no other GPU is touched."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if device is None:
        torch.manual_seed(seed)
    else:
        seed_torch(seed, device)


def seed_torch(seed: int, device: torch.device) -> None:
    """The generators of the CPU and of this device alone."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device) if torch.cuda.device_count() > 1 else nullcontext():
            torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


def seed_worker(seed: int, first_env: int, restarts: int = 0) -> None:
    """For a process that has a share of the run's envs."""
    seed_all(episode_seed((seed, TRAINING, restarts) if restarts else (seed, TRAINING), first_env))


def get_state(device: torch.device) -> dict[str, Any]:
    numpy_state: Any = np.random.get_state()
    state = {
        "python": random.getstate(),
        "numpy": (numpy_state[0], numpy_state[1].tolist(), *numpy_state[2:]),
        "cpu": torch.get_rng_state().numpy(),
    }
    if device.type != "cpu":
        state[device.type] = torch.get_device_module(device).get_rng_state(device).numpy()
    return state


def set_state(state: dict[str, Any], device: torch.device) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(torch.from_numpy(state["cpu"]))
    if device.type != "cpu" and device.type in state:
        torch.get_device_module(device).set_rng_state(torch.from_numpy(state[device.type]), device)


@contextmanager
def isolated(seed: int, device: torch.device) -> Iterator[None]:
    """Seeded randomness that leaves no trace outside."""
    state = get_state(device)
    seed_all(seed, device)
    try:
        yield
    finally:
        set_state(state, device)
