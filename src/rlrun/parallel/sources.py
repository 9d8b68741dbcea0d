"""Choosing where segments come from."""

from rlrun.config.schema import Settings
from rlrun.envs.spaces import Spaces
from rlrun.experience.source import Source
from rlrun.nets.policy import Policy
from rlrun.parallel.ray_workers import RayWorkers
from rlrun.parallel.remote import RemoteCollector
from rlrun.parallel.rollout_worker import make_collector


def make_source(settings: Settings, spaces: Spaces, policy: Policy, envs: range, threads: int) -> Source:
    """For these of the run's envs."""
    if settings.collector.name == "ray":
        return RemoteCollector(settings, spaces, policy, envs, RayWorkers(settings.collector))
    return make_collector(settings, spaces, policy, envs, threads)
