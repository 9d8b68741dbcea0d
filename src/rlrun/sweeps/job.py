"""One job of a sweep, in whichever process the launcher gives it."""

import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from omegaconf import DictConfig, OmegaConf

from rlrun.compose.trust import Consent, consent, consenting
from rlrun.config.secrets import redact
from rlrun.envs.factories import Parcel
from rlrun.errors import Stopped, is_explained, message_of
from rlrun.runs.console import prefixed, show_messages
from rlrun.runs.folder import SWEEP_FILE, RunFolder
from rlrun.runs.sweep_folder import Job
from rlrun.sweeps.backends import is_submitit
from rlrun.sweeps.progress import messages_file
from rlrun.system.imports import search_in
from rlrun.system.machine import JobSlot
from rlrun.system.signals import STOP_SIGNALS, StopRequest, handling_signals, lift_shield
from rlrun.system.timing import repeating
from rlrun.training.hydra_callbacks import notifying_of_job

log = logging.getLogger(__name__)


SECONDS_BETWEEN_POLLS = 0.2
SECONDS_TO_HEAR_OF_A_REQUEUE = 90


class StopFile:
    """How a signal to one of a sweep's processes reaches the others, wherever they run."""

    def __init__(self, sweep: Path) -> None:
        self.path = sweep / ".stop"

    def write(self, signal_number: int) -> None:
        with suppress(OSError):
            self.path.write_text(str(int(signal_number)))

    def read(self) -> int | None:
        with suppress(OSError, ValueError):
            return int(self.path.read_text())
        return None


@dataclass(frozen=True)
class Task:
    """What Hydra's launcher calls. It is sent to other processes, so it holds plain data only."""

    sweep: Path
    jobs: list[Job]
    code_folders: list[str]
    side_by_side: int
    launcher: str
    hydra_node: DictConfig | None  # if it has callbacks
    envs: dict[str, Parcel]  # by id
    variables: dict[str, str | None]  # the launching program's, where its launcher overwrites them. None: not set
    # These are taken from the launching program.
    consent: Consent = field(default_factory=consent)  # which covers all the code that it has admitted
    search_path: list[str] = field(default_factory=lambda: list(sys.path))
    launcher_pid: int = field(default_factory=os.getpid)
    working_folder: Path = field(default_factory=Path.cwd)

    @property
    def is_in_pool(self) -> bool:
        """Whether this process is one of joblib's workers."""
        return self.launcher == "joblib" and os.getppid() == self.launcher_pid

    def __call__(self, hydra_config: Any) -> str | None:
        """Run the job and return its error, if any. Nothing is raised, so the other jobs go on."""
        job, stop = self.jobs[hydra_config.job], StopRequest()
        if StopFile(self.sweep).read():
            return None
        if not (self.sweep / SWEEP_FILE).is_file():
            return f"{socket.gethostname()} can't see {self.sweep}. Put out= on a file system that the machines share"
        self._prepare_process()
        run = self._run_under_scheduler if is_submitit(self.launcher) else self._run_and_share_signals
        with (
            prefixed(job.name, messages_file(self.sweep)),
            consenting(replace(self.consent)),
            handling_signals(stop.handle),
            self._watching(stop, self.is_in_pool),
        ):
            return run(job, stop)

    def _prepare_process(self) -> None:
        with suppress(OSError):
            os.chdir(self.working_folder)
        for name, value in self.variables.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value
        if self.is_in_pool:
            # Were a worker to die of Ctrl-C between jobs, its pool would kill the others as they save.
            for number in STOP_SIGNALS:
                signal.signal(number, signal.SIG_IGN)
        if self.launcher == "ray":
            lift_shield()
        show_messages()

    def _run_and_share_signals(self, job: Job, stop: StopRequest) -> str | None:
        """A signal to this job stops the whole sweep. W&B's Stop button stops only the job."""
        try:
            return self._error_of(job, stop)
        except Stopped as stopped:
            stop.request(stopped.signal_number)
            return "it was stopped from W&B" if stop.is_for_one_run else None
        finally:
            if stop.signal_number and not stop.is_for_one_run:
                StopFile(self.sweep).write(stop.signal_number)

    def _run_under_scheduler(self, job: Job, stop: StopRequest) -> str | None:
        """Slurm's signals are for this job alone, which may then be requeued."""
        sweep_is_stopped = StopFile(self.sweep).read
        try:
            with requeueing(stop, sweep_is_stopped):
                return self._error_of(job, stop)
        except Stopped as stopped:
            return None if sweep_is_stopped() else f"it was {stopped}"

    def _error_of(self, job: Job, stop: StopRequest) -> str | None:
        try:
            self._run(job, stop)
        except (Exception, SystemExit) as error:
            log.error("%s", message_of(error), exc_info=not is_explained(error))
            return redact(message_of(error))
        return None

    def _run(self, job: Job, stop: StopRequest) -> None:
        from rlrun.compose.plan import Plan
        from rlrun.compose.stored import stored_layers
        from rlrun.compose.validation import validate
        from rlrun.training import launch

        search_in(self.search_path)
        if os.getpid() != self.launcher_pid:
            self.envs[job.config["env"]["id"]].open()
        folder = RunFolder(self.sweep / job.folder)
        stop.raise_if_requested()
        with self._slot() as index, notifying_of_job(self._config_for_callbacks(job)) as notifiers:
            # Ray shows every GPU to a job that asks for none.
            slot = JobSlot(self.jobs.index(job) if self.launcher == "ray" else index, self.side_by_side)
            if folder.holds_run():
                launch.resume(folder, job.pending, slot, stop, notifiers, job.origins)
            else:
                settings = validate(stored_layers(job.config | {"out": str(folder.path)}))
                launch.train(Plan(settings, job.group, job.name, self.code_folders, job.origins), slot, stop, notifiers)

    def _config_for_callbacks(self, job: Job) -> DictConfig | None:
        if self.hydra_node is None:
            return None
        config = OmegaConf.create(job.config | {"hydra": self.hydra_node})
        config.hydra.job.num = self.jobs.index(job)
        return config

    @contextmanager
    def _slot(self) -> Iterator[int]:
        """A number that no running job of this sweep has, by which they divide the GPUs."""
        for index in range(self.side_by_side - 1):
            lock = FileLock(self.sweep / f".slot-{index}")
            try:
                lock.acquire(blocking=False)
            except Timeout:
                continue
            try:
                yield index
            finally:
                lock.release()
            return
        yield self.side_by_side - 1

    @contextmanager
    def _watching(self, stop: StopRequest, is_worker: bool) -> Iterator[None]:
        """Stop this job when the sweep is stopped, or when the process that launched it is killed."""

        def is_orphan() -> bool:
            return is_worker and os.getppid() != self.launcher_pid

        def watch() -> None:
            if number := StopFile(self.sweep).read() or (signal.SIGTERM if is_orphan() else None):
                stop.request(number)

        try:
            with repeating(watch, lambda: SECONDS_BETWEEN_POLLS):
                yield
        finally:
            if is_orphan():
                os._exit(1)


@contextmanager
def requeueing(stop: StopRequest, sweep_is_stopped: Callable[[], object]) -> Iterator[None]:
    """Make submitit's signal a request to stop, and pass it on once the work has stopped."""
    number = signal.Signals[f"SIG{os.environ.get('SUBMITIT_PREEMPT_SIGNAL', 'USR2')}"]
    requeue: Any = signal.getsignal(number)
    preemption = StopRequest()

    def on_preemption(*_: object) -> None:
        preemption.request(number)
        stop.request(number)

    with handling_signals(on_preemption, [number]):
        try:
            yield
        finally:
            # Slurm may send SIGTERM first. Alone it means a cancellation, and SIGKILL follows.
            deadline = time.monotonic() + (SECONDS_TO_HEAR_OF_A_REQUEUE if stop.signal_number == signal.SIGTERM else 0)
            signal.signal(signal.SIGTERM, lambda *_: None)  # A requeue brings another.
            while not (preemption() or sweep_is_stopped()) and time.monotonic() < deadline:
                time.sleep(0.1)
            if preemption():
                requeue(number, None)  # which exits
