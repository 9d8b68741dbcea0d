"""One rank's part in data-parallel learning: its share of the envs, and of each minibatch."""

import signal
from typing import Any

import torch
from torch import Tensor

from rlrun.algos.feed import ReplaySettings
from rlrun.algos.learner import LocalLearner, UpdateReport, make_algorithm
from rlrun.algos.optimizer import Optimizer
from rlrun.config.schema import Settings
from rlrun.envs.spaces import Spaces
from rlrun.experience.collector import WORKERS_CHANGED
from rlrun.experience.segment import side_by_side
from rlrun.nets.normalizer import Normalizer
from rlrun.nets.policy import Policy, to_device
from rlrun.parallel import group
from rlrun.parallel.sources import make_source
from rlrun.runs import randomness
from rlrun.system import torchrun
from rlrun.system.processes import shares
from rlrun.system.signals import StopRequest


class AveragingOptimizer(Optimizer):
    """Averages each gradient over all ranks before it is clipped and applied."""

    def gather(self, values: Tensor) -> Tensor:
        return group.gather(values)

    def differentiate(self, loss: Tensor) -> None:
        super().differentiate(loss)
        group.average(self.gradient)


class Rank:
    """All ranks call the same method at the same time.

    With a replay buffer, each rank stores the steps of all, so that one buffer is saved and any number of ranks can
    go on from it. They then differ only in what they sample.
    """

    def __init__(self, settings: Settings, spaces: Spaces, policy: Policy, threads: int, stop: StopRequest) -> None:
        self.policy, self.stop = policy, stop
        group.add_device(policy.device)
        self.shares_steps = isinstance(settings.algo, ReplaySettings)
        envs = shares(settings.env.num_envs, torchrun.ranks())[torchrun.rank()]
        self.seed, self.first_env = settings.seed, envs.start
        self.steps_per_rollout = settings.env.num_envs * settings.algo.rollout_steps
        if batch_size := getattr(settings.algo, "batch_size", None):
            own_share = settings.algo.model_copy(update={"batch_size": batch_size // torchrun.ranks()})
            settings = settings.model_copy(update={"algo": own_share})
        for module in policy.modules():
            if isinstance(module, Normalizer) and not self.shares_steps:
                module.gather = group.gather

        policy.load_state_dict(group.broadcast_value(policy.state_dict()))
        randomness.seed_all(settings.seed)  # An algorithm may make networks of its own, which must start alike.
        stored_envs = settings.env.num_envs if self.shares_steps else len(envs)
        algorithm = make_algorithm(settings, spaces, policy, stored_envs, AveragingOptimizer)
        randomness.seed_worker(settings.seed, envs.start)
        source = make_source(settings, spaces, policy, envs, threads)
        self.learner = LocalLearner(settings, spaces, policy, algorithm, source, stop)

    def start(self) -> None:
        self.learner.start()

    def advance(self, step: int) -> list[UpdateReport]:
        learner = self.learner
        learner.source.fill(learner.rollout_steps, self.stop)
        if heard := int(group.gather(torch.tensor([self.stop.signal_number or 0])).max()):
            self.stop.request(signal.Signals(heard))  # A signal to any rank stops them all.
            return []
        collected = learner.source.take()
        if self.shares_steps:
            collected = collected._replace(segment=side_by_side(group.gather_values(collected.segment)))
        reports: list[UpdateReport] = group.gather_values(learner.learn(collected, step))
        metrics = {name: sum(each.metrics[name] for each in reports) / len(reports) for name in reports[0].metrics}
        episodes = [episode for each in reports for episode in each.episodes]
        return [UpdateReport(self.steps_per_rollout, episodes, metrics, reports[0].seconds)]

    def state_dict(self) -> dict[str, Any]:
        own = {"buffers": dict(self.policy.named_buffers()), "random": randomness.get_state(self.policy.device)}
        states = group.gather_values(self.learner.state_dict() | own)
        restarts = max(state["collector"]["restarts"] for state in states)
        return {"algorithm": states[0]["algorithm"], "collector": {"restarts": restarts, "ranks": states}}

    def load_state_dict(self, saved: dict[str, Any]) -> str | None:
        device, ranks = self.policy.device, saved["collector"].get("ranks", [])
        self.policy.load_state_dict(saved["policy"])
        self._copy_rows()
        if len(ranks) != torchrun.ranks():
            restarts = saved["collector"]["restarts"] + 1
            self.learner.algorithm.load_state_dict(to_device(saved["algorithm"], device))
            self.learner.source.start(restarts)
            randomness.seed_worker(self.seed, self.first_env, restarts)
            return WORKERS_CHANGED
        own = to_device(ranks[torchrun.rank()], device)
        self.policy.load_state_dict(own["buffers"], strict=False)
        obstacle = self.learner.load_state_dict(own)
        randomness.set_state(own["random"], device)
        return next(filter(None, group.gather_values(obstacle)), None)

    def close(self) -> None:
        self.learner.close()

    def _copy_rows(self) -> None:
        if (rows := self.learner.rows) is not None:
            rows.oldest, rows.total = group.broadcast_value((rows.oldest, rows.total))
            for column in rows.columns.values():
                group.broadcast(torch.from_numpy(column[: rows.total]))
