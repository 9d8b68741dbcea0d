"""Gymnasium envs stepped in subprocesses, for slow simulators."""

import contextlib
import random
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlrun.config.schema import EnvSettings
from rlrun.envs.batch import History, Stream, Transition, episode_seed, join
from rlrun.envs.local import LocalEnvs
from rlrun.envs.spaces import Arrays, Spaces, concatenate
from rlrun.errors import RunError
from rlrun.processes import Child


class WorkerEnvs:
    """A batch of envs divided among processes. It gives the same results as `LocalEnvs`."""

    def __init__(
        self, settings: EnvSettings, spaces: Spaces, num_envs: int, workers: int, max_replay_steps: int = 0
    ) -> None:
        self.num_envs = num_envs
        self.shares = [
            slice(index * num_envs // workers, (index + 1) * num_envs // workers) for index in range(workers)
        ]
        self.workers = [
            Child("an env subprocess", _serve, settings, spaces, share.stop - share.start, max_replay_steps)
            for share in self.shares
        ]

    def reset(self, streams: Sequence[Stream]) -> Arrays:
        self._scatter("reset", streams)
        return concatenate(self._gather())

    def send(self, actions: NDArray[Any]) -> None:
        self._scatter("step", actions)

    def receive(self) -> Transition:
        return join(self._gather())

    def histories(self) -> list[History]:
        for worker in self.workers:
            worker.ask(("histories",))
        return [history for answer in self._gather() for history in answer]

    def restore(self, histories: Sequence[History]) -> list[Arrays | None]:
        self._scatter("restore", histories)
        return [observation for answer in self._gather() for observation in answer]

    def close(self) -> None:
        for worker in self.workers:  # first, so that they all wind down at once
            worker.pipe.close()
        for worker in self.workers:
            worker.close()

    def _scatter(self, method: str, per_env: Any) -> None:
        for worker, share in zip(self.workers, self.shares, strict=True):
            worker.ask((method, per_env[share]))

    def _gather(self) -> list[Any]:
        return [worker.answer() for worker in self.workers]


def _serve(pipe: Connection, *arguments: Any) -> None:
    with contextlib.suppress(EOFError, ConnectionError), contextlib.ExitStack() as cleanup:
        envs = None
        answer: tuple[str | None, Any]  # a failure, or a result
        while True:
            method, *method_arguments = pipe.recv()
            try:
                envs = envs or cleanup.enter_context(contextlib.closing(LocalEnvs(*arguments)))
                answer = None, _call(envs, method, method_arguments)
            except RunError as error:
                answer = str(error), None
            except Exception:
                answer = f"the env raised an exception in its subprocess:\n{traceback.format_exc()}", None
            pipe.send(answer)


def _call(envs: LocalEnvs, method: str, arguments: list[Any]) -> Any:
    if method == "step":
        envs.send(*arguments)
        return envs.receive()
    if method == "reset":  # for envs that draw from the global generators
        seed = episode_seed(arguments[0][0], 0)
        random.seed(seed)
        np.random.seed(seed)
    return getattr(envs, method)(*arguments)
