"""torchrun on two nodes, which are two agents on loopback."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from helpers import free_port, has_reached, small, started, summary, wait_until
from torch.distributed import HashStore

from rlrun.parallel.group import _fresh_prefix


def test_ranks_agree_on_a_new_prefix_whatever_earlier_groups_left_in_the_store():
    store, prefixes = HashStore(), []
    with ThreadPoolExecutor(3) as threads:
        for order in ([0, 1, 2], [2, 1, 0], [1, 0, 2]):
            (prefix,) = set(threads.map(lambda rank: _fresh_prefix(store, rank, 3), order))
            prefixes.append(prefix)
    assert len(set(prefixes)) == 3


@pytest.mark.full
def test_the_ranks_meet_again_after_one_node_is_replaced():
    arguments = small("Drift", "steps=2560", "env.kwargs.delay=0.003", "checkpoint.every_seconds=0", "out=run")
    torchrun = ["-m", "torch.distributed.run", "--nnodes=2", "--max-restarts=2", "--master-addr=127.0.0.1"]
    torchrun.append(f"--master-port={free_port()}")

    def ranks_of(agent):
        return map(int, Path(f"/proc/{agent.pid}/task/{agent.pid}/children").read_text().split())

    with ExitStack() as nodes:

        def node(number):
            agent = nodes.enter_context(
                started(*arguments, program=[*torchrun, f"--node-rank={number}", "-m", "rlrun"])
            )
            # Ranks have sessions of their own, so they would outlive a failed test.
            nodes.callback(lambda: agent.poll() is None and [os.kill(rank, signal.SIGKILL) for rank in ranks_of(agent)])
            return agent

        first, lost = node(0), node(1)
        wait_until(lambda: has_reached("run", 128))
        for pid in (lost.pid, *ranks_of(lost)):
            os.kill(pid, signal.SIGKILL)
        lost.wait()
        wait_until(lambda: summary("run")["status"] == "failed")
        replacement = node(1)  # It counts no restart, and the first node counts one.
        assert first.wait(120) == replacement.wait(30) == 0, first.log.read_text()
    assert "Resuming at step" in first.log.read_text()
    assert (summary("run")["status"], summary("run")["step"], summary("run")["ranks"]) == ("finished", 2560, 2)
