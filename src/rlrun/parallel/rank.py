"""One rank's part in data-parallel learning: its share of the envs, and of each minibatch."""

import signal
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rlrun.algos.feed import ReplaySettings
from rlrun.algos.learner import LocalLearner, UpdateReport, make_algorithm
from rlrun.algos.optimizer import Optimizer
from rlrun.config.schema import Settings
from rlrun.envs.spaces import Spaces
from rlrun.envs.steering import Command
from rlrun.errors import EnvFailure
from rlrun.experience.segment import side_by_side
from rlrun.experience.source import WORKERS_CHANGED, env_states_in
from rlrun.nets.normalizer import Normalizer
from rlrun.nets.policy import Policy, to_device
from rlrun.parallel import group
from rlrun.parallel.own_state import load_own_state, own_state
from rlrun.parallel.sources import make_source
from rlrun.runs import randomness
from rlrun.system import torchrun
from rlrun.system.processes import attempt, in_words, shares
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
        # Rank 0's rows are the run's. Where the others have their own, they keep them in their state.
        self.has_own_rows = not self.shares_steps and torchrun.rank() > 0
        self.saves_rows = settings.checkpoint.replay_buffer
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
        failure = None
        try:
            learner.source.fill(learner.rollout_steps, self.stop)
        except EnvFailure as error:
            failure = EnvFailure(f"rank {torchrun.rank()} failed: {in_words('the env', error.__cause__ or error)}")
        heard, has_failed = group.gather(torch.tensor([[self.stop.signal_number or 0, bool(failure)]])).amax(0).tolist()
        if has_failed:
            _raise_on_first_rank(group.gather_values(failure))
            return []
        if heard:
            self.stop.request(signal.Signals(heard))  # A signal to any rank stops them all.
            return []
        collected = learner.source.take()
        if self.shares_steps:
            collected = collected._replace(segment=side_by_side(group.gather_values(collected.segment)))
        reports: list[UpdateReport] = group.gather_values(learner.learn(collected, step))
        metrics = {name: sum(each.metrics[name] for each in reports) / len(reports) for name in reports[0].metrics}
        episodes = [episode for each in reports for episode in each.episodes]
        return [UpdateReport(self.steps_per_rollout, episodes, metrics, reports[0].seconds)]

    def command(self, commands: Sequence[Command]) -> list[Any]:
        answers = group.gather_values(attempt(f"rank {torchrun.rank()}", partial(self.learner.command, commands)))
        _raise_on_first_rank([failure for failure, _ in answers])
        return [result for _, results in answers for result in results or []]

    def state_dict(self) -> dict[str, Any]:
        states = group.gather_values(own_state(self.learner, self.has_own_rows and self.saves_rows))
        restarts = max(state["collector"]["restarts"] for state in states)
        return {"algorithm": states[0]["algorithm"], "collector": {"restarts": restarts, "ranks": states}}

    def load_state_dict(self, saved: dict[str, Any]) -> str | None:
        device, ranks = self.policy.device, saved["collector"].get("ranks", [])
        self.policy.load_state_dict(saved["policy"])
        self._copy_rows()
        if len(ranks) != torchrun.ranks():
            restarts = saved["collector"]["restarts"] + 1
            self.learner.algorithm.load_state_dict(to_device(saved["algorithm"], device))
            self.learner.source.start(restarts, env_states_in(saved["collector"]))
            randomness.seed_worker(self.seed, self.first_env, restarts)
            return WORKERS_CHANGED
        obstacle = load_own_state(self.learner, to_device(ranks[torchrun.rank()], device), self.has_own_rows)
        return next(filter(None, group.gather_values(obstacle)), None)

    def close(self) -> None:
        self.learner.close()

    def _copy_rows(self) -> None:
        if (rows := self.learner.rows) is not None:
            rows.oldest, rows.total = group.broadcast_value((rows.oldest, rows.total))
            for column in rows.columns.values():
                group.broadcast(torch.from_numpy(column[: rows.total]))


def _raise_on_first_rank(failures: Sequence[Exception | None]) -> None:
    """The others go on following it, so that it can still save."""
    if torchrun.rank() == 0 and (failure := next(filter(None, failures), None)):
        raise failure
