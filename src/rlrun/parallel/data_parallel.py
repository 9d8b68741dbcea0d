"""Training under torchrun. Rank 0 is an ordinary run, whose learner has the other ranks do as it does."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch

from rlrun.algos.contract import Pictures, algorithm_class
from rlrun.algos.learner import UpdateReport
from rlrun.config.schema import Settings
from rlrun.envs.spaces import Spaces
from rlrun.envs.steering import Command
from rlrun.errors import RunError
from rlrun.nets.policy import Policy
from rlrun.parallel import group
from rlrun.parallel.rank import Rank
from rlrun.parallel.wire import Payload
from rlrun.runs.console import prefixed
from rlrun.system import torchrun
from rlrun.system.machine import JobSlot, choose_device
from rlrun.system.signals import StopRequest, handling_signals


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

    def __init__(self, settings: Settings, spaces: Spaces, policy: Policy, threads: int, stop: StopRequest) -> None:
        group.broadcast_value(("build", Payload.of(settings, spaces, threads)))
        self.policy, self.spaces, self.rank = policy, spaces, Rank(settings, spaces, policy, threads, stop)
        self.rows = self.rank.learner.rows

    @property
    def unreported_steps(self) -> int:
        return self.rank.learner.unreported_steps

    def start(self) -> None:
        self._all("start")

    def advance(self, step: int) -> list[UpdateReport]:
        return self._all("advance", step)

    def wait_for_workers(self) -> list[UpdateReport]:
        return []

    def command(self, commands: Sequence[Command]) -> list[Any]:
        return self._all("command", list(commands))

    def pictures(self) -> Pictures:
        return self.rank.learner.pictures()

    def state_dict(self) -> dict[str, Any]:
        return self._all("state_dict")

    def load_state_dict(self, state: dict[str, Any]) -> str | None:
        return self._all("load_state_dict", {part: state[part] for part in ("policy", "algorithm", "collector")})

    def close(self) -> None:
        self.rank.close()

    def _all(self, method: str, *arguments: Any) -> Any:
        group.broadcast_value((method, *arguments))
        return getattr(self.rank, method)(*arguments)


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
                rank = cleanup.enter_context(closing(_build(arguments[0], stop)))
            else:
                getattr(rank, method)(*arguments)


def _build(payload: Payload, stop: StopRequest) -> Rank:
    settings, spaces, threads = payload.open()
    torch.set_num_threads(threads)
    policy = algorithm_class(settings.algo).make_policy(settings.algo, spaces)
    return Rank(settings, spaces, policy.to(choose_device(settings.device, JobSlot.of_rank())).eval(), threads, stop)
