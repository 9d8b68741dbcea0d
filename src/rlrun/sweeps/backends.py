"""What differs between Hydra's launchers."""

import os
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from typing import Any

from omegaconf import DictConfig, OmegaConf

from rlrun.errors import RunError
from rlrun.system.machine import cores

NAMES = {  # by the plugin's class, as a user's own file may have any name
    "BasicLauncher": "basic",
    "JoblibLauncher": "joblib",
    "RayLauncher": "ray",
    "LocalLauncher": "submitit_local",
    "SlurmLauncher": "submitit_slurm",
}
DEFAULTS = {
    "joblib": ["hydra.launcher.batch_size=1"],  # Its default bundles jobs, which would leave a core idle at the end.
    "submitit_slurm": ["hydra.launcher.max_num_timeout=100"],  # A job that runs out of time loses nothing.
}
JOBS_FOR_A_WORKER = 50  # in one of joblib's batches


def launcher_name(overrides: list[str]) -> str:
    chosen = [each.partition("=")[2] for each in overrides if each.startswith("hydra/launcher=")]
    return chosen[-1] if chosen else "basic"


def is_submitit(name: str) -> bool:
    return name.startswith("submitit_")


def runs_elsewhere(overrides: list[str]) -> bool:
    """Whether the jobs' machines may have GPUs and memory that this one lacks."""
    has_address = any("ray.init.address=" in each and not each.endswith("=null") for each in overrides)
    return launcher_name(overrides) == "submitit_slurm" or has_address


def side_by_side(name: str, settings: DictConfig, jobs: int) -> int:
    """The jobs that must divide a machine among themselves. Ray and Slurm give each its share."""
    wanted = jobs if name == "submitit_local" else settings.get("n_jobs", 1)
    return max(1, min(jobs, wanted if wanted > 0 else cores() + 1 + wanted))


def batch_size(name: str, jobs: int, side_by_side: int) -> int:
    """A launcher composes a config for each job that it was handed, which after a stop only delays the exit."""
    return {"basic": 1, "joblib": JOBS_FOR_A_WORKER * side_by_side}.get(name, jobs)


def overwritten_variables(name: str, hydra: DictConfig) -> dict[str, str | None]:
    """With their values here. submitit_local hides every GPU from a job that asks for none."""
    gpus = "CUDA_VISIBLE_DEVICES"
    is_hidden = name == "submitit_local" and hydra.launcher.gpus_per_node is None and gpus not in hydra.job.env_set
    return {gpus: os.environ.get(gpus)} if is_hidden else {}


@contextmanager
def launching(name: str, settings: DictConfig) -> Iterator[None]:
    """Raises `BrokenExecutor` if a job's process died and none of the others is left running."""
    if name == "ray":
        from rlrun.parallel.ray import ray_session

        options: Any = OmegaConf.to_container(settings.ray.init, resolve=True)
        with ray_session(options.pop("address", None), **options) as ray:
            try:
                yield
            except (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError) as error:
                raise BrokenExecutor from error
            except ray.exceptions.RayError as error:
                raise RunError(f"Ray could not run a job: {error}") from error
    elif is_submitit(name):
        try:
            yield
        except RuntimeError as error:  # which all of submitit's errors are
            raise RunError(
                f"submitit could not start a job, or lost one. Any others go on; resume once they have ended.\n{error}"
            ) from error
    else:
        yield
