"""Training under torchrun. Rank 0 is an ordinary run, and the other ranks repeat each call on its learner."""

import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from rlrun.algos.contract import Pictures, make_algorithm, make_policy
from rlrun.algos.off_policy import ReplaySettings
from rlrun.algos.optimizer import Optimizer
from rlrun.config.schema import Settings
from rlrun.envs.env_calls import Command
from rlrun.envs.episodes import mean_by_name
from rlrun.envs.spaces import Spaces
from rlrun.errors import EnvFailure, RunError
from rlrun.experience.dataset import Dataset
from rlrun.experience.segment import side_by_side
from rlrun.experience.source import WORKERS_CHANGED, Collected, Source, UpdateReport, env_states_in
from rlrun.nets.normalizer import Normalizer
from rlrun.nets.policy import Policy, to_device
from rlrun.parallel import group
from rlrun.parallel.wire import Payload, load_own_state, own_state
from rlrun.runs import randomness
from rlrun.runs.console import prefixed
from rlrun.system import torchrun
from rlrun.system.machine import JobSlot, choose_device
from rlrun.system.processes import attempt, in_words, shares
from rlrun.system.signals import StopRequest, handling_signals

if TYPE_CHECKING:
    from rlrun.training.learner import LocalLearner


class AveragingOptimizer(Optimizer):
    """Averages each gradient over all ranks before it is clipped and applied."""

    def gather(self, values: Tensor) -> Tensor:
        return group.gather(values)

    def differentiate(self, loss: Tensor) -> None:
        super().differentiate(loss)
        group.average(self.gradient)


class RankSource:
    """A rank's own source, which pauses or fails only together with the others. All else is that source's."""

    def __init__(self, source: Source, stop: StopRequest, shares_steps: bool) -> None:
        self.source, self.stop, self.shares_steps = source, stop, shares_steps

    def __getattr__(self, name: str) -> Any:
        return getattr(self.source, name)

    def fill(self, length: int, should_pause: Callable[[], bool]) -> bool:
        failure = None
        try:
            self.source.fill(length, should_pause)
        except EnvFailure as error:
            failure = EnvFailure(f"rank {torchrun.rank()} failed: {in_words('the env', error.__cause__ or error)}")
        own = torch.tensor([[self.stop.signal_number or 0, bool(failure)]])
        signal_number, has_failed = group.gather(own).amax(0).tolist()
        if has_failed:
            _raise_on_first_rank(group.gather_values(failure))
        elif signal_number:
            self.stop.request(signal.Signals(signal_number))  # A signal to any rank stops them all.
        return not (has_failed or signal_number)

    def take(self) -> Collected:
        collected = self.source.take()
        if not self.shares_steps:
            return collected
        return collected._replace(segment=side_by_side(group.gather_values(collected.segment)))

    def command(self, commands: Sequence[Command]) -> list[Any]:
        answers = group.gather_values(attempt(f"rank {torchrun.rank()}", partial(self.source.command, commands)))
        _raise_on_first_rank([failure for failure, _ in answers])
        return [result for _, results in answers for result in results or []]


class Rank:
    """All ranks call the same method at the same time.

    With a replay buffer, each rank stores the steps of all, so that one buffer is saved and any number of ranks can
    go on from it. They then differ only in what they sample.
    """

    def __init__(
        self,
        settings: Settings,
        spaces: Spaces,
        policy: Policy,
        threads: int,
        stop: StopRequest,
        learner: "type[LocalLearner]",
        make_source: Callable[..., Source],
        data: Dataset | None,
    ) -> None:
        self.policy = policy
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
        algorithm = make_algorithm(settings, spaces, policy, stored_envs, AveragingOptimizer, data)
        randomness.seed_worker(settings.seed, envs.start)
        source = RankSource(make_source(settings, spaces, policy, envs, threads), stop, self.shares_steps)
        self.learner = learner(settings, spaces, policy, algorithm, source, stop)

    def advance(self, step: int) -> list[UpdateReport]:
        if not (own := self.learner.advance(step)):
            return []
        reports: list[UpdateReport] = group.gather_values(own[0])
        metrics = mean_by_name([each.metrics for each in reports])
        episodes = [episode for each in reports for episode in each.episodes]
        return [UpdateReport(self.steps_per_rollout, episodes, metrics, reports[0].seconds)]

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
        own = ranks[torchrun.rank()]
        if "horizon" in (first := saved["algorithm"].get("rollouts", {})):  # In older runs, each rank's differed.
            own["algorithm"]["rollouts"] |= {part: first[part] for part in ("horizon", "bonus")}
        own = own | {"algorithm": to_device(own["algorithm"], device)}
        obstacle = load_own_state(self.learner, own, self.has_own_rows)
        return next(filter(None, group.gather_values(obstacle)), None)

    def _copy_rows(self) -> None:
        if (rows := self.learner.rows) is not None:
            rows.oldest, rows.total = group.broadcast_value((rows.oldest, rows.total))
            for column in rows.columns.values():
                group.broadcast(torch.from_numpy(column[: rows.total]))


def _raise_on_first_rank(failures: Sequence[Exception | None]) -> None:
    """The others go on following it, so that it can still save."""
    if torchrun.rank() == 0 and (failure := next(filter(None, failures), None)):
        raise failure


def on_all_ranks(run: Callable[[], Path]) -> Path:
    """Rank 0 calls `run`, and so alone checks the input, picks the folder, logs, evaluates and saves."""
    with group.joined():
        if torchrun.rank():
            return _follow()
        path = run()
        group.broadcast_value(("end", path))
        return path


class FirstRank:
    """Rank 0's `Learner`."""

    def __init__(
        self, settings: Settings, spaces: Spaces, policy: Policy, threads: int, stop: StopRequest, *makers: Any
    ) -> None:
        """`makers` are the last arguments of `Rank`."""
        group.broadcast_value(("build", Payload.of(settings, spaces, threads, *makers)))
        self.policy, self.spaces, self.source = policy, spaces, self
        self.rank = Rank(settings, spaces, policy, threads, stop, *makers)
        self.rows = self.rank.learner.rows

    @property
    def unreported_steps(self) -> int:
        return self.rank.learner.unreported_steps

    def start(self) -> None:
        self._call_all("learner.start")

    def advance(self, step: int) -> list[UpdateReport]:
        return self._call_all("advance", step)

    def wait_for_workers(self) -> list[UpdateReport]:
        return []

    def command(self, commands: Sequence[Command]) -> list[Any]:
        return self._call_all("learner.source.command", list(commands))

    def pictures(self) -> Pictures:
        return self.rank.learner.pictures()

    def state_dict(self) -> dict[str, Any]:
        return self._call_all("state_dict")

    def load_state_dict(self, state: dict[str, Any]) -> str | None:
        return self._call_all("load_state_dict", {part: state[part] for part in ("policy", "algorithm", "collector")})

    def close(self) -> None:
        self.rank.learner.close()

    def _call_all(self, method: str, *arguments: Any) -> Any:
        group.broadcast_value((method, *arguments))
        return attrgetter(method)(self.rank)(*arguments)


def _follow() -> Path:
    stop = StopRequest()
    with prefixed(f"rank {torchrun.rank()}"), handling_signals(stop.handle), ExitStack() as cleanup:
        while True:
            try:
                method, *arguments = group.broadcast_value()
            except RunError:
                stop.raise_if_requested()  # Rank 0 has saved and left.
                raise
            if method == "end":
                return arguments[0]
            if method == "build":
                rank = _build(arguments[0], stop)
                cleanup.callback(rank.learner.close)
            else:
                attrgetter(method)(rank)(*arguments)


def _build(payload: Payload, stop: StopRequest) -> Rank:
    settings, spaces, threads, *makers = payload.open()
    torch.set_num_threads(threads)
    policy = make_policy(settings.algo, spaces).to(choose_device(settings.device, JobSlot.of_rank())).eval()
    return Rank(settings, spaces, policy, threads, stop, *makers)
