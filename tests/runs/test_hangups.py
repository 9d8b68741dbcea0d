"""A terminal that is closed, and a pipe that nobody reads."""

import os
import pty
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import assert_same_training, has_reached, small, summary, wait_until

from rlrun.system.signals import StopRequest, handling_signals

RLRUN = [sys.executable, "-m", "rlrun"]


@pytest.mark.full
def test_a_closed_terminal_saves_the_run(cli):
    arguments = small("Drift", "steps=1024", "checkpoint.every_seconds=0.2")
    ours, theirs = pty.openpty()
    command = [*RLRUN, *arguments, "env.kwargs.delay=0.002", "out=run"]
    usual = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests themselves may run under nohup.
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        signal.signal(signal.SIGHUP, usual)
        os.close(theirs)
        wait_until(lambda: has_reached("run", 64))
        os.close(ours)
        process.send_signal(signal.SIGHUP)
    assert process.returncode == 128 + signal.SIGHUP and summary("run")["status"] == "interrupted"
    assert cli("resume", "run").status == cli(*arguments, "out=whole").status == 0
    assert_same_training("run", "whole")


def test_under_nohup_a_hangup_is_ignored_and_a_second_one_never_skips_the_save():
    stop, usual = StopRequest(), signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with handling_signals(stop.handle):
            signal.raise_signal(signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, usual)
    assert not stop()
    stop.handle(signal.SIGHUP, None)
    stop.requested_at -= 2
    stop.handle(signal.SIGHUP, None)
    assert stop.signal_number == signal.SIGHUP


def into_a_closed_pipe(*arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as pipe:
        return subprocess.run([*RLRUN, *arguments], stdout=pipe, stderr=pipe).returncode


@pytest.mark.full
def test_a_run_whose_output_nobody_reads_trains_on_though_its_env_prints():
    Path("chatty.py").write_text(
        "import gymnasium as gym\n"
        "class Chatty(gym.RewardWrapper):\n"
        "    def reward(self, reward):\n"
        "        print(reward, flush=True)\n"
        "        return reward\n"
    )
    assert into_a_closed_pipe(*small("Drift", "env.wrappers=chatty.Chatty", "env.workers=1", "out=run")) == 0
    assert summary("run")["status"] == "finished"


@pytest.mark.parametrize("command", [["--help"], ["list"], pytest.param(["--cfg", "job"], marks=pytest.mark.full)])
def test_a_listing_into_a_closed_pipe_ends_quietly(command):
    assert into_a_closed_pipe(*command) == 0


def test_the_commands_printed_for_a_folder_that_starts_with_a_dash_work(cli):
    told = cli(*small("Drift", "steps=64", "out=-dash")).err
    assert cli(*shlex.split(re.findall(r"rlrun (eval .*)", told)[0])).status == 0
